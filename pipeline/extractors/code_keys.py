"""A key for the code of a user's own extractor, so that an edit to it is never answered with old features."""

import dis
import functools
import types
from pathlib import Path

import xxhash

from cache.recipe import key_of
from pipeline.plugins import source_file

PLAIN_VALUES = (str, bytes, int, float, complex, range, Path, type(None))
SPECIAL = ("__init__", "__post_init__", "__call__")  # of the methods with such names, those that can decide an output


def code_key(kind: type) -> str:
    """Changes with any edit to the class's file. In a notebook, with any to the class or to what it refers to."""
    if path := source_file(kind):
        return key_of(path.read_text(encoding="utf-8"), 12)
    return key_of(_described(kind, kind.__module__, seen=set()), 12)


def _described(value: object, module: str, seen: set[int]) -> object:
    """As JSON that is the same in every session. Classes and functions from outside `module` count by their name."""
    if isinstance(value, PLAIN_VALUES):
        return repr(value)
    if isinstance(value, set | frozenset):
        return sorted(str(_described(each, module, seen)) for each in value)
    if id(value) in seen:
        return "as above"
    if isinstance(value, tuple):
        return [_described(each, module, seen) for each in value]
    if isinstance(value, types.CodeType):
        return [value.co_code.hex(), value.co_names, _described(value.co_consts, module, seen)]
    if hasattr(value, "state_dict") and not isinstance(value, type):  # a torch module
        return [_described(each, module, seen) for each in (type(value), *value.state_dict().values())]
    if hasattr(value, "detach") and not isinstance(value, type):  # a tensor
        value = value.detach().cpu().double().numpy()
    if hasattr(value, "tobytes") and not isinstance(value, type):
        return xxhash.xxh3_64_hexdigest(value.tobytes())
    if isinstance(value, list | dict) or getattr(value, "__module__", None) == module:
        return _described(_parts(value), module, seen | {id(value)})
    if isinstance(value, property | functools.cached_property | functools.partial):
        return _described(_parts(value), module, seen)
    return getattr(value, "__name__", type(value).__name__)


def _parts(value: object) -> tuple[object, ...]:
    """What it holds, or what its code refers to."""
    match value:
        case list():
            return tuple(value)
        case dict():
            return tuple(value.items())
        case property():
            return (value.fget,)
        case functools.cached_property():
            return (value.func,)
        case functools.partial():
            return value.func, value.args, value.keywords
        case classmethod() | staticmethod():
            return (value.__func__,)
        case types.FunctionType():
            named = [value.__globals__.get(name) for name in _names_in(value.__code__)]
            enclosed = [cell.cell_contents for cell in value.__closure__ or ()]
            return value.__code__, value.__defaults__, value.__kwdefaults__, *named, *enclosed
        case type():
            own = [member for name, member in vars(value).items() if not name.startswith("__") or name in SPECIAL]
            return *own, *value.__bases__
    return type(value), getattr(value, "__dict__", None), getattr(value, "__wrapped__", None)


def _names_in(code: types.CodeType) -> list[str]:
    """The globals that it reads, those of its inner functions included."""
    names = [each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL"]
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            names += _names_in(constant)
    return names
