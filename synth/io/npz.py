"""Storing dataclasses as .npz files, without pickle.

Each array field is one member of the archive. All other fields share one JSON member.
"""

import dataclasses
import io
import json
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from synth.common.errors import TigersynthError
from synth.io.atomic import open_atomic

JSON_MEMBER = "json"
STORED_KEY_METADATA = "stored_key"
# Which exception a corrupt archive raises depends on which bytes are corrupt.
DECODE_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    OSError,
    ValueError,
    KeyError,
    EOFError,
    RuntimeError,
)


def stored_as(key: str) -> dict[str, str]:
    """Return field metadata that stores the field under `key`: `field(metadata=stored_as(key))`."""
    return {STORED_KEY_METADATA: key}


def get_stored_keys(record: Any) -> dict[str, str]:
    """Map each field name of the dataclass or instance `record` to its stored key, in order."""
    return {
        field.name: field.metadata.get(STORED_KEY_METADATA, field.name)
        for field in dataclasses.fields(record)
    }


def write_npz(path: Path, record: object, final: bool = False) -> None:
    """Write a dataclass instance atomically.

    Args:
        path: The destination.
        record: An instance whose fields are arrays or JSON-serialisable values.
        final: If true, compress the file, flush it to the disk, and keep an existing file instead
            of replacing it.
    """
    values = {key: getattr(record, name) for name, key in get_stored_keys(record).items()}
    arrays = {key: value for key, value in values.items() if isinstance(value, np.ndarray)}
    json_text = json.dumps({key: value for key, value in values.items() if key not in arrays})
    compression = zipfile.ZIP_DEFLATED if final else zipfile.ZIP_STORED
    # `np.savez_compressed` writes the same format, but cannot select the fastest level.
    with (
        open_atomic(path, replace=not final, sync=final) as file,
        zipfile.ZipFile(file, "w", compression, compresslevel=1) as archive,
    ):
        for key, array in (arrays | {JSON_MEMBER: np.array(json_text)}).items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def read_npz[Record](path: Path, record_class: type[Record]) -> Record:
    """Read a file from `write_npz` as `record_class`: any class with a subset of its fields.

    A field that the file lacks takes its default value, if it has one.
    """
    try:
        with zipfile.ZipFile(path) as archive:

            def read_member(key: str) -> Any:
                return np.load(io.BytesIO(archive.read(f"{key}.npy")))  # `read` verifies the CRC

            json_values = json.loads(str(read_member(JSON_MEMBER)))
            stored_keys = {*json_values, *(Path(name).stem for name in archive.namelist())}
            optional_names = _list_optional_fields(record_class)
            field_values = {
                name: json_values[key] if key in json_values else read_member(key)
                for name, key in get_stored_keys(record_class).items()
                if key in stored_keys or name not in optional_names
            }
            return record_class(**field_values)
    except (FileNotFoundError, PermissionError) as error:
        raise TigersynthError(f"cannot read {path}: {error.strerror}") from error
    except DECODE_ERRORS as error:
        raise TigersynthError(f"{path} is damaged. Delete it and repeat the command") from error


def _list_optional_fields(record_class: Any) -> list[str]:
    fields = dataclasses.fields(record_class)
    return [field.name for field in fields if field.default is not dataclasses.MISSING]
