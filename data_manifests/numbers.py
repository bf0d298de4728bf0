"""Numbers and times as people write them."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress

GROUPED = re.compile(
    r"[+-]?[1-9]\d{0,2}(?P<mark>[,.'\u2019 \u00a0\u202f])\d{3}((?P=mark)\d{3})*(?P<rest>(?!(?P=mark))[.,]\d+)?"
)
LONGEST = 64  # characters
PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
CLOCK = re.compile(r"(?:(\d{1,6}):)?(\d{1,6}):(\d+(?:[.,]\d*)?)")
SECONDS = re.compile(r"([\d.,][^:]*?)\s?(?:s|secs?|seconds?)?", re.IGNORECASE)


def decimal_mark(cells: Iterable[str], separator: str) -> str | None:
    """The one that a column's numbers show, where they leave no doubt. It settles what 1,234 or 1.234 is."""
    marks = set()
    for cell in cells:
        if len(cell) > LONGEST:
            continue
        last_part = cell.rpartition(":")[2].lstrip("+-\N{MINUS SIGN}")
        if (found := re.fullmatch(r"\d*([.,])\d+", last_part)) and (":" in cell or not GROUPED.fullmatch(last_part)):
            marks.add(found[1])
    if len(marks) == 1:
        return marks.pop()
    return "," if separator == ";" and not marks else None  # spreadsheets use semicolons where the comma is taken


def parse_number(text: str, mark: str | None = None) -> float:
    """A finite number. `mark` is the column's decimal mark, if that is known."""
    spelled = text.replace("\N{MINUS SIGN}", "-") if len(text) <= LONGEST else ""
    if grouped := GROUPED.fullmatch(spelled):
        sign = grouped["mark"]
        is_lone = not grouped["rest"] and spelled.count(grouped["mark"]) == 1
        if is_lone and sign in ".," and sign != (mark or "."):
            raise ValueError(
                f"could have a decimal or a thousands {sign!r}; write it as {_both_readings(spelled, sign, mark)}"
            )
        if not (is_lone and sign in ".,"):
            spelled = spelled.replace(sign, "")
    spelled = spelled.replace(",", ".")
    if not PLAIN.fullmatch(spelled) or math.isinf(float(spelled)):
        raise ValueError("is not a number; write one such as 87.5, or leave the cell empty")
    return float(spelled)


def with_point(text: str, mark: str | None) -> str:
    """A decimal comma becomes a point, since 1,234 would be in doubt in a file with commas between its cells."""
    with suppress(ValueError):
        if mark == "," and "," in text:
            return str(parse_number(text, mark))
    return text


def parse_seconds(text: str, mark: str | None = None) -> float:
    """Seconds, or a clock time such as 1:23.5."""
    if len(text) <= LONGEST and (clock := CLOCK.fullmatch(text)):
        hours, minutes, seconds = (float((part or "0").replace(",", ".")) for part in clock.groups())
        if seconds < 60 and (minutes < 60 or clock[1] is None):
            return round(3600 * hours + 60 * minutes + seconds, 6)
    elif plain := SECONDS.fullmatch(text):
        return round(parse_number(plain[1], mark), 6)
    raise ValueError("is not a time; write seconds (83.5) or minutes:seconds (1:23.5)")


def _both_readings(spelled: str, sign: str, mark: str | None) -> str:
    return f"{spelled.replace(sign, mark or '.')} or {spelled.replace(sign, '')}"
