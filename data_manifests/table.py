"""CSV files and workbooks as spreadsheets save and open them."""

import csv
import io
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from data_manifests.errors import InputError
from data_manifests.numbers import decimal_mark, parse_number, parse_seconds
from data_manifests.workbooks import UNCOMPUTED, read_sheets

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
SEPARATORS = ",;\t|"
HEADER_SEARCH_ROWS = 20
MAX_BYTES = 300_000_000
MAX_ROWS = 1_000_000
FORMULA = re.compile(r"(?!-\d+(\.\d+)?(e[+-]\d+)?$)'*[=+\-@\t\r]")  # a negative number is none
SPREADSHEET_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!", UNCOMPUTED}
INVISIBLE = dict.fromkeys(map(ord, "\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}\u200e\u200f\u202a\u202c"))

Lines = list[list[str]]


class NoHeader(InputError):
    """No line of a table names its key column."""


@dataclass(frozen=True)
class Table:
    separator: str
    columns: list[str]
    rows: list[tuple[int, dict[str, str]]]  # row number as a spreadsheet shows it, and the cells by column
    problems: list[str]
    preamble: Lines = field(default_factory=list)  # the lines above the header
    _marks: dict[str, str | None] = field(default_factory=dict)

    def mark(self, column: str) -> str | None:
        if column not in self._marks:
            self._marks[column] = decimal_mark((cells.get(column, "") for _, cells in self.rows), self.separator)
        return self._marks[column]

    def number(self, column: str, text: str) -> float:
        return parse_number(text, self.mark(column))

    def seconds(self, column: str, text: str) -> float:
        return parse_seconds(text, self.mark(column))


@dataclass(frozen=True)
class _Header:
    keys: Collection[str]
    known: Collection[str]
    searched_rows: int

    def best_line(self, lines: Lines) -> tuple[int, int]:
        """Of the line with a key column and the most known ones: their number, and its negated place."""
        named = [{plain_spelling(_cleaned(cell)) for cell in line} for line in lines[: self.searched_rows]]
        keyed = {place: names for place, names in enumerate(named) if names.intersection(self.keys)}
        return max(((len(names.intersection(self.known)), -place) for place, names in keyed.items()), default=(0, 0))


def plain_spelling(value: str) -> str:
    """The same for values that differ only in case, in spacing, or in how an accent is encoded."""
    return " ".join(unicodedata.normalize("NFKC", value).casefold().split())


def read_table(
    path: Path,
    key_columns: Collection[str],
    known_columns: Collection[str],
    max_rows: int = MAX_ROWS,
    searched_rows: int = HEADER_SEARCH_ROWS,
) -> Table:
    """Read the rows under the first line that names one of `key_columns`. Known columns may be in any case."""
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise InputError(f"{path} cannot be read in this format. Save it as .xlsx, or as 'CSV UTF-8'.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES // 10**6} MB, which is the limit for a table.")
    read = _read_workbook if path.suffix.lower() == ".xlsx" else _read_csv
    separator, lines, top = read(path, _Header(key_columns, known_columns, searched_rows), max_rows)
    header = [_header_name(cell, known_columns) for cell in lines[top]]
    problems = [f"the column {name!r} appears twice" for name in known_columns if header.count(name) > 1]
    for place, name in enumerate(header):  # so that --target never takes the wrong one of two
        if name and name not in known_columns and name in header[:place]:
            header[place] += f" (column {place + 1})"
    width = max(place for place, name in enumerate(header) if name) + 1
    rows = []
    for number, line in enumerate(lines[top + 1 :], top + 2):
        cells = list(map(_cleaned, line))
        named = {name: cell for name, cell in zip(header, cells, strict=False) if name}
        if any(cells[width:]):
            remedy = f"quote any cell that holds {separator!r}" if separator else "give their column a name"
            problems.append(f"row {number} has more cells than the header; {remedy}")
        elif broken := [name for name in named if named[name] in SPREADSHEET_ERRORS and name in known_columns]:
            problems.append(
                f"row {number}: {broken[0]} is {named[broken[0]]}; mend its formula, and save from a spreadsheet"
            )
        elif any(named.values()) and line != lines[top]:  # joined files repeat their header
            rows.append((number, named))
    if len(rows) > max_rows:
        raise _too_long(path, max_rows)
    return Table(
        separator,
        [name for name in header if name],
        rows,
        problems,
        [list(map(_cleaned, line)) for line in lines[:top]],
    )


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    path.write_text(as_csv([header, *rows]), encoding="utf-8", newline="")


def as_csv(rows: Iterable[Sequence[object]]) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for row in rows:
        writer.writerow(f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell for cell in row)
    return text.getvalue()


def unescaped(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


def _cleaned(cell: str) -> str:
    return unescaped((cell if cell.isascii() else cell.translate(INVISIBLE)).strip("\0").strip())


def _read_csv(path: Path, header: _Header, max_rows: int) -> tuple[str, Lines, int]:
    """The separator, all lines split by it, and the header's place among them."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        if text.count("\n") > 2 * max(max_rows, MAX_ROWS):  # leaves room for a sheet's million empty rows
            raise _too_long(path, max_rows)
        top_text = text[:1_000_000].split("\n", header.searched_rows)[: header.searched_rows]
        tops = {each: [line.replace('"', "").split(each) for line in top_text] for each in SEPARATORS}
        separator = max(SEPARATORS, key=lambda each: header.best_line(tops[each]))
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
        lines = list(reader)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. In a spreadsheet, save it as 'CSV UTF-8'.") from None
    except csv.Error as error:
        raise InputError(
            f"{path} is not a valid CSV file: {error}, by line {reader.line_num}. Look for a stray quotation mark."
        ) from None
    if not (found := header.best_line(lines))[0]:
        raise _no_header(path, header.keys)
    return separator, lines, -found[1]


def _read_workbook(path: Path, header: _Header, max_rows: int) -> tuple[str, Lines, int]:
    sheets = {name: lines for name, lines in read_sheets(path).items() if header.best_line(lines)[0]}
    if not sheets:
        raise _no_header(path, header.keys)
    if len(sheets) > 1:
        raise InputError(
            f"{path} has several sheets that could be meant: {', '.join(map(repr, sheets))}. "
            "Put all rows in one, or hide the others."
        )
    (lines,) = sheets.values()
    return "", lines, -header.best_line(lines)[1]


def _header_name(cell: str, known_columns: Collection[str]) -> str:
    name = _cleaned(cell)
    return plain_spelling(name) if plain_spelling(name) in known_columns else name


def _no_header(path: Path, keys: Collection[str]) -> NoHeader:
    return NoHeader(f"{path} has no header row with a column named {' or '.join(map(repr, keys))}.")


def _too_long(path: Path, max_rows: int) -> InputError:
    return InputError(f"{path} has more than {max_rows:,} rows, which is the limit. Split it.")
