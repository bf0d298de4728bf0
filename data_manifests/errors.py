"""The error for a user's mistake, and wording shared by its messages."""

from collections.abc import Sequence
from pathlib import Path


class InputError(Exception):
    """Bad input. The commands print the message without a traceback and exit with status 2."""


def bullet_list(lines: Sequence[str], limit: int = 20) -> str:
    shown = [f"  {line}" for line in lines[:limit]]
    if len(lines) > limit:
        shown.append(f"  ... and {len(lines) - limit} more")
    return "\n".join(shown)


def refuse_problems(path: Path, problems: Sequence[str]) -> None:
    if problems:
        raise InputError(f"{path} has {count(len(problems), 'problem')}:\n{bullet_list(problems, limit=100)}")


def refuse_overwriting(path: Path, option: str = "--out") -> None:
    if path.exists():
        raise InputError(f"{path} already exists, and will not be overwritten. Choose another {option}, or delete it.")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + (", ..." if len(names) > 5 else "")
