"""Files that torch saved, read as data. Nothing in them can run.

torch 2.16 refuses to read safely the format from before 1.6, in which the published I3D and FlowNet2 weights are, as
is each tensor inside an ordinary pickle. It is five pickles (a magic number, a version, the system, the object, and
the keys of its storages), and then each storage's length and bytes.
"""

import io
import zipfile
from pathlib import Path
from typing import IO, Any

import torch
from torch import Tensor

from data_manifests.pickles import Allowed, DataUnpickler

MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
STORAGE_TYPES = {
    "Double": torch.float64,
    "Float": torch.float32,
    "Half": torch.float16,
    "BFloat16": torch.bfloat16,
    "Long": torch.int64,
    "Int": torch.int32,
    "Short": torch.int16,
    "Char": torch.int8,
    "Byte": torch.uint8,
    "Bool": torch.bool,
}


def load_torch_file(path: Path) -> Any:
    if zipfile.is_zipfile(path):
        return torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    with path.open("rb") as file:
        return _OldFormat(file, path, path.stat().st_size).read()


def tensor_makers(path: Path) -> Allowed:
    """What an ordinary pickle at this path needs for its tensors."""
    return {
        "torch.storage._load_from_bytes": lambda data: _OldFormat(io.BytesIO(data), path, len(data)).read(),
        "torch._utils._rebuild_tensor": _view_of,
        "torch._utils._rebuild_tensor_v2": _view_of,
        "torch._utils._rebuild_parameter": lambda tensor, *unused: tensor,
        "torch.nn.parameter.Parameter": lambda tensor, *unused: tensor,
        "torch.Size": tuple,
    }


def _view_of(storage: Tensor, offset: int, size: tuple, stride: tuple, *unused: object) -> Tensor:
    return storage.as_strided(size, stride, storage.storage_offset() + offset)


class _OldFormat:
    """A storage is a flat tensor, which is made when the object first names it and filled afterwards."""

    def __init__(self, file: IO[bytes], path: Path, size: int) -> None:
        self._file = file
        self._path = path
        self._bytes_left = size
        self._storages: dict[str, Tensor] = {}

    def read(self) -> Any:
        if self._next_pickle() != MAGIC_NUMBER:
            raise ValueError("torch did not save it")
        _version, _system, saved, keys = (self._next_pickle() for _ in range(4))
        if sorted(keys) != sorted(self._storages):
            raise ValueError("it lacks the numbers of some tensors")
        for storage in map(self._storages.__getitem__, keys):
            length = self._file.read(8)
            data = self._file.read(storage.nbytes)
            if length != len(storage).to_bytes(8, "little") or len(data) != storage.nbytes:
                raise ValueError("it is cut short")
            if data:
                storage.view(torch.uint8).numpy().data[:] = data
        return saved

    def _next_pickle(self) -> Any:
        types: dict[str, Any] = {f"torch.{name}Storage": dtype for name, dtype in STORAGE_TYPES.items()}
        return DataUnpickler(self._file, self._path, {**types, **tensor_makers(self._path)}, self._storage).load()

    def _storage(self, named: tuple) -> Tensor:
        _kind, dtype, key, _device, length, part = named
        if key not in self._storages:
            self._bytes_left -= length * dtype.itemsize
            if self._bytes_left < 0:
                raise ValueError("its tensors are larger than the file")
            self._storages[key] = torch.empty(length, dtype=dtype)
        if part is None:
            return self._storages[key]
        _part_key, offset, part_length = part
        return self._storages[key][offset : offset + part_length]
