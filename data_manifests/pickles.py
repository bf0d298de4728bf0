"""Pickles as data: containers, numbers and numpy arrays, and nothing that can run."""

import codecs
import collections
import math
import pickle
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from data_manifests.errors import InputError

Allowed = Mapping[str, Callable[..., Any]]  # by module.name


def read_pickle(path: Path, also_allowed: Allowed | None = None) -> Any:
    with path.open("rb") as file:
        try:
            return DataUnpickler(file, path, also_allowed or {}).load()
        except InputError:
            raise
        except Exception as error:  # a damaged pickle can raise nearly anything
            raise InputError(
                f"{path} is damaged, or is not a pickle of plain data ({type(error).__name__})."
            ) from error


class DataUnpickler(pickle.Unpickler):
    def __init__(
        self, file: IO[bytes], path: Path, also_allowed: Allowed, find_outside: Callable[[Any], Any] | None = None
    ) -> None:
        """`find_outside` gives an object that the pickle only refers to."""
        super().__init__(file, encoding="latin1")  # which keeps the bytes of Python 2's arrays
        self._path = path
        self._allowed = {**_plain_data(), **also_allowed}
        self._find_outside = find_outside

    def persistent_load(self, reference: Any) -> Any:
        if not self._find_outside:
            raise pickle.UnpicklingError("it refers to data outside itself")
        return self._find_outside(reference)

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
        "numpy.dtype": _Dtype,
        "numpy.ndarray": object,  # named only as an argument of the next; calling it could forge pointers
        "numpy.core.multiarray._reconstruct": lambda *_: np.empty(0).view(_Array),
        "numpy.core.multiarray.scalar": lambda dtype, data: np.frombuffer(_raw(data), dtype.checked)[0],
        "numpy.core.numeric._frombuffer": lambda data, dtype, shape, order: np.frombuffer(data, dtype.checked).reshape(
            shape, order=order
        ),
    }


class _Dtype:
    """numpy trusts a pickled type's state, and crashes on a damaged one. So only its code and byte order are used."""

    def __init__(self, code: str, *unused: object) -> None:
        if not re.fullmatch(r"[biufUSO]\d{1,6}", code):
            raise TypeError(code)
        self.checked = np.dtype(code)

    def __setstate__(self, state: tuple) -> None:
        self.checked = self.checked.newbyteorder(state[1])


class _Array(np.ndarray):
    def __setstate__(self, state: tuple) -> None:
        version, shape, dtype, is_fortran, data = state
        if dtype.checked.hasobject and len(data) != math.prod(shape):
            raise ValueError("too few objects")
        super().__setstate__((version, shape, dtype.checked, is_fortran, data))


def _raw(data: str | bytes) -> bytes:
    return data.encode("latin1") if isinstance(data, str) else data
