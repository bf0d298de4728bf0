"""CSV files as spreadsheets save and open them."""

import csv
import io
import math
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from data_manifests.errors import InputError

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
SEPARATORS = ",;\t|"
HEADER_SEARCH_ROWS = 20
FORMULA = re.compile(r"(?!-\d+(\.\d+)?(e[+-]\d+)?$)'*[=+\-@\t\r]")  # a negative number is none


@dataclass(frozen=True)
class Table:
    separator: str
    columns: list[str]
    rows: list[tuple[int, dict[str, str]]]  # row number as a spreadsheet shows it, and the cells by column
    problems: list[str]

    def number(self, text: str) -> float:
        return parse_number(text, self.separator)

    def seconds(self, text: str) -> float:
        return parse_seconds(text, self.separator)


def parse_seconds(text: str, separator: str) -> float:
    """Seconds, or a clock time such as 1:23.5."""
    if not re.fullmatch(r"(\d+:){0,2}[\d.,][^:]*", text):
        raise ValueError("is not a time; write seconds (83.5) or minutes:seconds (1:23.5)")
    parts = reversed(text.split(":"))
    return round(sum(parse_number(part, separator) * 60**place for place, part in enumerate(parts)), 6)


def parse_number(text: str, separator: str) -> float:
    """A finite number, with a decimal point or a decimal comma, from a file with this separator."""
    if separator != ";" and re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", text):
        raise ValueError("could have a decimal or a thousands comma; write it with a decimal point or no comma")
    spelled = text.replace(",", ".").replace("\N{MINUS SIGN}", "-")
    if not re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", spelled) or math.isinf(float(spelled)):
        raise ValueError("is not a number; write one such as 87.5, or leave the cell empty")
    return float(spelled)


def read_table(path: Path, key_columns: Collection[str], known_columns: Collection[str]) -> Table:
    """Read the rows under the first line that names one of `key_columns`. Known columns may be in any case."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        separator, lines, top = _find_header(text, key_columns, known_columns)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. In a spreadsheet, save it as 'CSV UTF-8'.") from None
    except csv.Error as error:
        raise InputError(f"{path} is not a valid CSV file: {error}. Look for a stray quotation mark.") from None
    if not lines:
        wanted = " or ".join(repr(column) for column in key_columns)
        raise InputError(f"{path} has no header row with a column named {wanted}.")

    header = [name.lower() if name.lower() in known_columns else name for name in map(str.strip, lines[top])]
    problems = [f"the column {name!r} appears twice" for name in known_columns if header.count(name) > 1]
    width = max(place for place, name in enumerate(header) if name) + 1
    rows = []
    for number, line in enumerate(lines[top + 1 :], top + 2):
        cells = [unescaped(cell.strip()) for cell in line]
        if any(cells[width:]):
            problems.append(f"row {number} has more cells than the header; quote any cell that holds {separator!r}")
        elif any(cells):
            rows.append((number, {name: cell for name, cell in zip(header, cells, strict=False) if name}))
    return Table(separator, [name for name in header if name], rows, problems)


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    path.write_text(as_csv([header, *rows]), encoding="utf-8", newline="")


def as_csv(rows: Iterable[Sequence[object]]) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    for row in rows:
        writer.writerow(f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell for cell in row)
    return text.getvalue()


def unescaped(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


def _find_header(
    text: str, key_columns: Collection[str], known_columns: Collection[str]
) -> tuple[str, list[list[str]], int]:
    """The separator, all lines split by it, and the header's line: the one with the most known columns."""
    candidates = []
    for separator in SEPARATORS:
        top_lines = csv.reader(text.split("\n", HEADER_SEARCH_ROWS)[:HEADER_SEARCH_ROWS], delimiter=separator)
        for place, line in enumerate(top_lines):
            names = {cell.strip(' \t"\N{NO-BREAK SPACE}').lower() for cell in line}
            if names.intersection(key_columns):
                candidates.append((len(names.intersection(known_columns)), -place, separator))
    if not candidates:
        return "", [], 0
    _, negated_place, separator = max(candidates, key=lambda candidate: candidate[:2])
    lines = list(csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True))
    return separator, lines, -negated_place
