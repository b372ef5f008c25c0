"""JSON files, and the format versions of stored runs, models and catalogues."""

import json
from pathlib import Path
from typing import Any

from synth.common.errors import TigersynthError
from synth.io.atomic import write_bytes


def read_json(path: Path) -> Any:
    """Return the unvalidated contents of the JSON file at `path`."""
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise TigersynthError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise TigersynthError(f"{path} is not valid JSON: {error}") from error


def write_json(path: Path, value: object, indent: int | None = None) -> None:
    """Write `value` to `path` atomically, on one line unless `indent` is set."""
    write_bytes(path, json.dumps(value, indent=indent).encode() + b"\n")


def write_json_once(path: Path, value: object, indent: int | None = None) -> Any:
    """Write `value` unless `path` exists, and return the value that the first writer stored."""
    write_bytes(path, json.dumps(value, indent=indent).encode(), replace=False)
    return read_json(path)


def read_versioned_json(path: Path, max_format: int) -> Any:
    """Return the JSON object at `path`, whose "format" must be an integer up to `max_format`."""
    contents = read_json(path)
    stored_format = contents.get("format") if isinstance(contents, dict) else None
    if not isinstance(stored_format, int):
        raise TigersynthError(f'{path} was not written by tigersynth: it has no "format" number')
    check_format_version(path.parent, stored_format, max_format)
    return contents


def check_format_version(path: Path, stored_format: int, max_format: int) -> None:
    """Raise TigersynthError if the `stored_format` of `path` is newer than `max_format`."""
    if stored_format > max_format:
        raise TigersynthError(
            f"{path} has format {stored_format}; this tigersynth reads up to {max_format}. "
            "Upgrade it"
        )
