"""Decoding the buffers and accessors of a glTF file."""

import base64
import urllib.parse
from pathlib import Path

import numpy as np
import pygltflib

from synth.common.arrays import Array
from synth.common.errors import TigersynthError

MAX_FILE_BYTES = 2 << 30
COMPONENT_DTYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
COMPONENT_COUNTS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT4": 16}


def check_file_size(path: Path) -> None:
    """Raise TigersynthError if the file at `path` has more than `MAX_FILE_BYTES`."""
    if (size_bytes := path.stat().st_size) > MAX_FILE_BYTES:
        raise TigersynthError(
            f"{path} has {size_bytes:,} bytes, which is over {MAX_FILE_BYTES >> 30} GB. "
            "Export it without textures"
        )


class AccessorReader:
    """Reads the accessors of one document, and loads each of its buffers at most once."""

    def __init__(self, document: pygltflib.GLTF2, path: Path) -> None:
        """Prepare to read `document`, whose buffer URIs are relative to its file at `path`."""
        self._document, self._path = document, path
        self._buffers: dict[int, bytes] = {}

    def read_accessor(self, accessor_index: int) -> Array:
        """Return the accessor's (count, components) values, as float32 if they are normalised."""
        accessor = self._document.accessors[accessor_index]
        if accessor.sparse or accessor.bufferView is None:
            raise ValueError(f"accessor {accessor_index} is sparse, which is not supported")
        view = self._document.bufferViews[accessor.bufferView]
        if view.buffer not in self._buffers:
            self._buffers[view.buffer] = self._load_buffer(view.buffer)
        view_start = view.byteOffset or 0
        data = memoryview(self._buffers[view.buffer])[view_start : view_start + view.byteLength]
        dtype = np.dtype(COMPONENT_DTYPES[accessor.componentType])
        shape = (accessor.count, COMPONENT_COUNTS[accessor.type])
        element_bytes, offset = dtype.itemsize * shape[1], accessor.byteOffset or 0
        stride = view.byteStride or element_bytes
        if (required_bytes := offset + stride * (accessor.count - 1) + element_bytes) > len(data):
            raise ValueError(
                f"accessor {accessor_index} needs {required_bytes:,} bytes, but its buffer view "
                f"holds {len(data):,}. Export the mesh again"
            )
        values: Array = np.ndarray(shape, dtype, data, offset, (stride, dtype.itemsize))
        if not np.isfinite(values).all():
            raise ValueError(f"accessor {accessor_index} holds a value that is not finite")
        return (values / np.iinfo(dtype).max).astype(np.float32) if accessor.normalized else values

    def _load_buffer(self, buffer_index: int) -> bytes:
        uri = self._document.buffers[buffer_index].uri
        if uri is None:
            return self._document.binary_blob() or b""
        if uri.startswith("data:"):  # application/octet-stream or application/gltf-buffer
            return base64.b64decode(uri.partition(",")[2])
        # The specification requires percent-encoding, but some exporters write the name as it is.
        for name in (urllib.parse.unquote(uri), uri):
            if (buffer_path := self._path.parent / name).is_file():
                check_file_size(buffer_path)
                return buffer_path.read_bytes()
        raise TigersynthError(
            f'{self._path}: buffer {buffer_index} is the file "{urllib.parse.unquote(uri)}", which '
            f"is not in {self._path.parent}. Copy it there, or export the mesh as one .glb file"
        )
