"""Settings dataclasses that users fill in as text: flags, `--set OPTION=VALUE` and saved JSON."""

import dataclasses
import functools
import math
import types
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

from data_manifests.errors import InputError

T = TypeVar("T")
TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def option(default: T, help: str, *, least: float | None = None, most: float | None = None) -> T:
    """A dataclass field with its help text and inclusive bounds."""
    return dataclasses.field(default=default, metadata={"help": help, "least": least, "most": most})


def with_default(settings_type: type, name: str, default: T) -> T:
    """A base class's option, with its help and bounds, and another default."""
    (inherited,) = (field for field in dataclasses.fields(settings_type) if field.name == name)
    return dataclasses.field(default=default, metadata=inherited.metadata)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def parse_assignments(
    assignments: Iterable[str], option_name: str = "--set", form: str = "OPTION=VALUE"
) -> dict[str, str]:
    pairs = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals:
            raise InputError(f"{option_name} {assignment}: write it as {form}.")
        pairs[name.strip().replace("-", "_")] = value.strip()
    return pairs


@dataclasses.dataclass(frozen=True)
class Options:
    """Converts each field to its annotated type and checks its bounds, so equal settings compare equal."""

    def __post_init__(self) -> None:
        own_type: type = type(self)
        for field in dataclasses.fields(self):
            object.__setattr__(
                self, field.name, _checked(field, _types_of(own_type)[field.name], getattr(self, field.name))
            )

    @classmethod
    def option_names(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls)]

    @classmethod
    def check_names(cls, values: Mapping[str, Any], owner: str) -> None:
        for name in values:
            if name not in cls.option_names():
                known = ", ".join(cls.option_names()) or "none"
                raise InputError(f"{owner} has no option {name!r}. Its options: {known}.")


@functools.cache
def _types_of(options_type: type) -> dict[str, Any]:
    """Under `from __future__ import annotations`, a field's own type is only text."""
    return get_type_hints(options_type)


def _checked(field: dataclasses.Field[Any], kind: Any, given: Any) -> Any:
    if isinstance(kind, types.UnionType):  # only `X | None` occurs
        if given is None:
            return None
        kind = get_args(kind)[0]
    shown = f"{field.name} = {given}"
    if get_origin(kind) is Literal:
        if str(given).lower() not in get_args(kind):
            raise InputError(f"{shown}: choose one of {', '.join(get_args(kind))}.")
        return str(given).lower()
    try:
        value = TRUTH[str(given).lower()] if kind is bool else kind(str(given))
    except (KeyError, ValueError):
        wanted = {bool: "true or false", int: "a whole number", float: "a number"}[kind]
        raise InputError(f"{shown}: expected {wanted}.") from None
    least = field.metadata.get("least")
    most = field.metadata.get("most")
    if kind is float and not math.isfinite(value):
        raise InputError(f"{shown}: expected a finite number.")
    if least is not None and value < least:
        raise InputError(f"{shown}: it must be at least {least:g}.")
    if most is not None and value > most:
        raise InputError(f"{shown}: it must be at most {most:g}.")
    return value
