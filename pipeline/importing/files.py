"""Arrays made elsewhere, by key: a folder of files, or one .npz, .h5, .pkl or .pt. None of them can run code."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cache.entry import foreign_dataset, foreign_dataset_sizes
from data_manifests import InputError
from data_manifests.pickles import Allowed, read_pickle

Loader = Callable[[], Any]  # gives an array, or a dict of detections by frame number
NUMPY = (".npy", ".npz")
HDF5 = (".h5", ".hdf5")
PICKLE = (".pkl", ".pickle")
TORCH = (".pt", ".pth")
MAX_ARRAY_BYTES = 4e9
MAX_PICKLE_BYTES = 16e9
SUFFIXES = NUMPY + HDF5 + PICKLE + TORCH


def loaders_of(path: Path) -> dict[str, Loader]:
    if path.is_dir():
        loaders: dict[str, Loader] = {}
        for file in sorted(path.rglob("*")):
            key = file.relative_to(path).with_suffix("").as_posix()
            if file.suffix.lower() in SUFFIXES and not file.name.startswith("."):
                if key in loaders:
                    raise InputError(f"{path} holds two files for {key!r}. Keep one.")
                loaders[key] = partial(_only_array, file)
        return loaders
    if not path.is_file() or path.suffix.lower() not in SUFFIXES:
        raise InputError(f"{path} is neither a folder nor a file of these kinds: {', '.join(SUFFIXES)}.")
    return _members(path)


def _only_array(file: Path) -> Any:
    members = _members(file)
    if len(members) != 1 and "features" not in members:
        raise InputError(f"{file} holds {len(members)} arrays, and none is named `features`")
    return members.get("features", next(iter(members.values())))()


def _members(file: Path) -> dict[str, Loader]:
    suffix = file.suffix.lower()
    if suffix in PICKLE + TORCH:
        if file.stat().st_size > MAX_PICKLE_BYTES:
            raise InputError(
                f"{file} is over {MAX_PICKLE_BYTES / 1e9:g} GB, and must be read whole. Use .npy files or HDF5."
            )
        if suffix in PICKLE:
            held = read_pickle(file, _lazy_tensor_makers(file))
        else:
            held = _checked(file, partial(_load_torch, file))
        return _by_id(held) if isinstance(held, Mapping) else {file.stem: lambda: held}
    if suffix == ".npy":
        return {file.stem: partial(_checked, file, partial(np.load, file), file.stat().st_size)}
    if suffix in HDF5:
        sizes = _checked(file, partial(foreign_dataset_sizes, file))
        read = partial(foreign_dataset, file)
    else:
        archive = _checked(file, partial(np.lib.npyio.NpzFile, file))  # type: ignore[arg-type]
        sizes = {each.filename.removesuffix(".npy"): each.file_size for each in archive.zip.infolist()}
        read = archive.get
    return {name: partial(_checked, file, partial(read, name), size) for name, size in sizes.items()}


def _checked(file: Path, load: Loader, size: int = 0) -> Any:
    """`size` is the array's bytes, as far as they are known before it is read."""
    if size > MAX_ARRAY_BYTES:
        raise InputError(
            f"{file} holds an array of {size / 1e9:,.1f} GB; the limit is {MAX_ARRAY_BYTES / 1e9:g} GB for one"
        )
    try:
        return load()
    except Exception as error:  # a damaged header can raise nearly anything, or ask for any amount of memory
        reason = str(error).partition(". ")[0]  # numpy goes on to say how to load it unsafely
        raise InputError(
            f"{file} cannot be read ({reason}): it is damaged, or holds pickled objects, which could run code"
        ) from None


def _by_id(held: Mapping[Any, Any]) -> dict[str, Loader]:
    """A key (event, number) is the id event_number. LOGO's boxes add the frame's number to that."""
    values: dict[str, Any] = {}
    detections: dict[str, dict[Any, Any]] = defaultdict(dict)
    for key, value in held.items():
        parts = list(map(str, key if isinstance(key, tuple) else [key]))
        if isinstance(value, Mapping) and "boxes" in value and len(parts) > 1:
            detections["_".join(parts[:-1])][parts[-1]] = value
        else:
            values["_".join(parts)] = value
    values |= detections
    return {id: partial(values.get, id) for id in values}


def _load_torch(file: Path) -> Any:
    from pipeline.networks.torch_files import load_torch_file  # torch is slow to import

    try:
        return load_torch_file(file)
    except Exception as error:  # unpickling a foreign file can raise nearly anything
        raise ValueError("not a pickle of tensors") from error


def _lazy_tensor_makers(file: Path) -> Allowed:
    """torch is imported only if the pickle holds a tensor."""

    def maker(name: str) -> Callable[..., Any]:
        def make(*arguments: Any) -> Any:  # not a partial, whose function a pickle could replace
            from pipeline.networks.torch_files import tensor_makers

            return tensor_makers(file)[name](*arguments)

        return make

    return {name: maker(name) for name in ("torch.storage._load_from_bytes", "torch._utils._rebuild_tensor_v2")}
