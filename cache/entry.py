"""One immutable HDF5 file: the arrays of one recipe for one source."""

import functools
import importlib.metadata
import io
import json
import math
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO

import h5py
import numpy as np
import xxhash

from cache.arrays import Arrays, StepChoice
from cache.files import atomic_path
from cache.recipe import Recipe, Source
from cache.repeats import distinct_steps, may_have_repeats

FORMAT_VERSION = 2  # laid out as 1, some of whose entries came from misread videos: see migration.py
BLOCK_BYTES = 1 << 20  # rows are checksummed in blocks of about this size
SPOOL_BYTES = 1 << 22  # rows beyond this wait on disk, so that memory does not grow with the video
FLOAT16_EXPONENT = 0x7C00
HDF5_FORMAT = ("v110", "v110")  # a format whose own metadata carries checksums


class CorruptFile(Exception):
    """The file is not the entry that was written."""


class NotFinite(ValueError):
    """An array holds NaN or infinity, perhaps from the cast to float16."""


class EntryWriter:
    """Collects rows; nothing appears at the entry's path until `commit`."""

    def __init__(self, path: Path, recipe: Recipe, source: Source) -> None:
        self._path = path
        self._recipe = recipe
        self._source = source
        self._spools: dict[str, IO[bytes]] = {}
        self._layouts: dict[str, tuple[tuple[int, ...], np.dtype]] = {}
        self.rows = 0

    def append(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Add rows. Every call gives the same arrays, `times` (rows, 2) among them; the first is the main one."""
        rows = len(arrays["times"])
        layouts = {name: (array.shape[1:], array.dtype) for name, array in arrays.items()}
        if any(len(array) != rows for array in arrays.values()) or (self._layouts and layouts != self._layouts):
            raise ValueError(f"{self._recipe.extractor} gave arrays that do not fit together: {layouts}")
        for name, array in arrays.items():
            if not _is_finite(array):
                raise NotFinite(f"{self._recipe.extractor} gave {name} that are not finite")
        if not self._layouts:
            self._layouts = layouts
            self._path.parent.mkdir(parents=True, exist_ok=True)
            for name in arrays:
                self._spools[name] = tempfile.SpooledTemporaryFile(SPOOL_BYTES, dir=str(self._path.parent))  # noqa: SIM115
        for name, array in arrays.items():
            self._spools[name].write(np.ascontiguousarray(array).data)
        self.rows += rows

    def commit(self) -> None:
        try:
            self.write_to(self._path, 0)
        finally:
            self.discard()

    def write_to(self, path: Path, first_row: int) -> None:
        # Through a Python file, a full disk is an ordinary OSError and no lock is taken.
        with (
            atomic_path(path, sweep=False) as temporary,
            temporary.open("rb+") as raw,
            h5py.File(raw, "w", libver=HDF5_FORMAT) as file,
        ):
            self._write(file, first_row)

    def discard(self) -> None:
        for spool in self._spools.values():
            with suppress(OSError):  # on a full disk, closing fails as writing did
                spool.close()

    def _write(self, file: h5py.File, first_row: int) -> None:
        """It leaves each spool at its end, for more rows."""
        rows = self.rows - first_row
        index = {}
        for name, (row_shape, dtype) in self._layouts.items():
            row_bytes = math.prod(row_shape) * dtype.itemsize
            block_rows = max(1, BLOCK_BYTES // row_bytes)
            dataset = file.create_dataset(name, (rows, *row_shape), dtype)
            spool = self._spools[name]
            checksums = []
            spool.seek(first_row * row_bytes)
            for first in range(0, rows, block_rows):
                block = spool.read(block_rows * row_bytes)
                dataset[first : first + block_rows] = np.frombuffer(block, dtype).reshape(-1, *row_shape)
                checksums.append(xxhash.xxh3_64_hexdigest(block))
            index[name] = {"block_rows": block_rows, "xxh3_64": checksums}
        # Fixed-length strings are covered by HDF5's metadata checksums; variable-length ones are not.
        file.attrs["format_version"] = FORMAT_VERSION
        file.attrs["recipe"] = np.bytes_(json.dumps(self._recipe.to_json()))
        file.attrs["source"] = np.bytes_(json.dumps(asdict(self._source)))
        file.attrs["made_with"] = np.bytes_(_library_versions())
        file.attrs["index"] = np.bytes_(json.dumps({"key": _entry_key(self._recipe, self._source), "arrays": index}))


def read_entry(path: Path, recipe: Recipe, source: Source, names: Iterable[str] | None, rows: StepChoice) -> Arrays:
    """Open, read, check and close. Of `names`, those that the entry holds are returned."""
    stored, suspect_times = _locate(path, recipe, source, names)
    with path.open("rb", buffering=0) as file:
        if suspect_times:
            kept = distinct_steps(suspect_times.read(file, slice(None)))
            if len(kept) < suspect_times.shape[0]:
                rows = kept[rows]
        return {name: each.read(file, rows) for name, each in stored.items()}


def format_of(path: Path) -> int | None:
    """None if it cannot be told, which reading the entry will then explain."""
    with suppress(OSError, KeyError, RuntimeError), h5py.File(path, "r", locking=False) as file:
        return int(file.attrs["format_version"])
    return None


def check_entry(path: Path, recipe: Recipe, source: Source) -> None:
    """All of it, a block at a time."""
    with path.open("rb", buffering=0) as file:
        for each in _locate(path, recipe, source, None)[0].values():
            for first in range(0, each.shape[0], each.block_rows):
                each.read(file, slice(first, first + each.block_rows))


@dataclass(frozen=True)
class _Stored:
    """Where an array lies in its file. Plain reads need no lock of h5py's, and check each block while it is hot."""

    name: str
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype
    block_rows: int
    checksums: list[str]

    def read(self, file: io.FileIO, rows: StepChoice) -> np.ndarray:
        if isinstance(rows, slice):
            return self._read_range(file, rows)
        chosen = np.empty((len(rows), *self.shape[1:]), self.dtype)
        blocks, within = np.divmod(np.arange(self.shape[0])[rows], self.block_rows)
        for block in np.unique(blocks):
            held = self._read_range(file, slice(block * self.block_rows, (block + 1) * self.block_rows))
            chosen[blocks == block] = held[within[blocks == block]]
        return chosen

    def _read_range(self, file: io.FileIO, rows: slice) -> np.ndarray:
        start, stop, step = rows.indices(self.shape[0])
        if step < 1:
            raise ValueError("rows must run forwards")
        first_block = start // self.block_rows
        end_block = -(-max(start, stop) // self.block_rows)
        skipped = first_block * self.block_rows
        end = min(self.shape[0], end_block * self.block_rows)
        array = np.empty((end - skipped, *self.shape[1:]), self.dtype)
        file.seek(self.offset + skipped * math.prod(self.shape[1:]) * self.dtype.itemsize)
        for place, expected in enumerate(self.checksums[first_block:end_block]):
            block = array[place * self.block_rows : (place + 1) * self.block_rows]
            if file.readinto(block.data) != block.nbytes or xxhash.xxh3_64_hexdigest(block.data) != expected:
                raise CorruptFile(f"a checksum of {self.name} is wrong")
        return array[start - skipped : stop - skipped : step]


def _locate(
    path: Path, recipe: Recipe, source: Source, names: Iterable[str] | None
) -> tuple[dict[str, _Stored], _Stored | None]:
    """The named arrays; and `times`, if the entry may have repeated rows."""
    try:
        with h5py.File(path, "r", locking=False) as file:
            index = json.loads(file.attrs["index"])
            if index["key"] != _entry_key(recipe, source):
                raise CorruptFile("it belongs to another video or recipe")
            held = index["arrays"]

            def stored(name: str) -> _Stored:
                dataset = h5py.h5d.open(file.id, name.encode())
                layout = dataset.get_offset(), dataset.shape, dataset.dtype
                return _Stored(name, *layout, held[name]["block_rows"], held[name]["xxh3_64"])

            arrays = {name: stored(name) for name in names or held if name in held}
            if may_have_repeats(recipe, file.attrs["format_version"]):
                return arrays, arrays.get("times") or stored("times")
            return arrays, None
    except (OSError, KeyError, RuntimeError) as error:
        if isinstance(error, OSError) and error.errno:  # the system refused; the content may be fine
            raise
        raise CorruptFile("its HDF5 structure cannot be read") from error


def _is_finite(array: np.ndarray) -> bool:
    if array.dtype == np.float16:  # numpy has no vector code for this type, but its exponent's bits tell
        return (array.view(np.uint16) & FLOAT16_EXPONENT).max(initial=0) < FLOAT16_EXPONENT
    return bool(np.isfinite(array).all())


def foreign_dataset_sizes(path: Path) -> dict[str, int]:
    """In bytes, of an HDF5 file made elsewhere. Links, and data kept in other files, are left out."""
    sizes = {}

    def note(name: str, item: object) -> None:
        if isinstance(item, h5py.Dataset) and not item.external and not item.is_virtual:
            sizes[name] = item.nbytes if item.shape else 0

    with h5py.File(path, "r", locking=False) as file:
        file.visititems(note)
    return sizes


def foreign_dataset(path: Path, name: str) -> np.ndarray:
    with h5py.File(path, "r", locking=False) as file:
        return file[name][()]


@functools.cache
def _library_versions() -> str:
    """For tracing a difference between machines. They are not part of the key."""
    names = ("groupact", "av", "pillow", "torch")
    return json.dumps({name: each.version for name in names for each in importlib.metadata.distributions(name=name)})


def _entry_key(recipe: Recipe, source: Source) -> str:
    return f"{recipe.key}/{source.key}"
