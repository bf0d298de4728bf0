"""The error for a user's mistake, and wording shared by its messages."""

from collections.abc import Sequence


class InputError(Exception):
    """Bad input. The commands print the message without a traceback and exit with status 2."""


def bullet_list(lines: Sequence[str], limit: int = 20) -> str:
    shown = [f"  {line}" for line in lines[:limit]]
    if len(lines) > limit:
        shown.append(f"  ... and {len(lines) - limit} more")
    return "\n".join(shown)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
