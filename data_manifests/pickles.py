"""Pickles as data: containers, numbers and numpy arrays, and nothing that can run."""

import codecs
import collections
import pickle
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from data_manifests.errors import InputError

Allowed = Mapping[str, Callable[..., Any]]  # by module.name


def read_pickle(path: Path, also_allowed: Allowed | None = None) -> Any:
    with path.open("rb") as file:
        try:
            return _Unpickler(file, path, {**_plain_data(), **(also_allowed or {})}).load()
        except InputError:
            raise
        except Exception as error:  # a damaged pickle can raise nearly anything
            raise InputError(
                f"{path} is damaged, or is not a pickle of plain data ({type(error).__name__})."
            ) from error


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], path: Path, allowed: Allowed) -> None:
        super().__init__(file, encoding="latin1")  # which keeps the bytes of Python 2's arrays
        self._path, self._allowed = path, allowed

    def find_class(self, module: str, name: str) -> Any:
        known = f"{module.replace('numpy._core', 'numpy.core').replace('__builtin__', 'builtins')}.{name}"
        if known not in self._allowed:
            raise InputError(
                f"{self._path} holds code: loading it would call {module}.{name}, so it was not loaded. "
                "Only numbers, text, containers and arrays are read. Save the data as .npz or CSV instead."
            )
        return self._allowed[known]


def _plain_data() -> Allowed:
    return {
        **{f"builtins.{kind.__name__}": kind for kind in (dict, list, set, frozenset, tuple, int, float)},
        "collections.OrderedDict": collections.OrderedDict,
        "collections.defaultdict": collections.defaultdict,
        "_codecs.encode": lambda text, _: codecs.encode(text, "latin1"),
        "numpy.dtype": np.dtype,
        "numpy.ndarray": object,  # named only as an argument of the next; calling it could forge pointers
        "numpy.core.multiarray._reconstruct": lambda *_: np.empty(0),
        "numpy.core.multiarray.scalar": np.float64(0).__reduce__()[0],  # type: ignore[dict-item]
        "numpy.core.numeric._frombuffer": lambda data, dtype, shape, order: np.frombuffer(data, dtype).reshape(
            shape, order=order
        ),
    }
