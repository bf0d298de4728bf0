"""An .xlsx workbook's cells, as text that reads like its CSV export."""

import datetime
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

from data_manifests.errors import InputError

MAX_UNPACKED_BYTES = 300_000_000
MAX_CELLS = 5_000_000
UNCOMPUTED = "#UNCOMPUTED!"  # a formula whose value was never saved


def read_sheets(path: Path) -> dict[str, list[list[str]]]:
    """The visible ones, by name."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise InputError(f"{path} unpacks to over {MAX_UNPACKED_BYTES // 10**6} MB. Save it as 'CSV UTF-8'.")
        book = _load(path, values=False)
        sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        if any(sheet.max_row * sheet.max_column > MAX_CELLS for sheet in sheets):
            raise InputError(f"{path} has a sheet of over {MAX_CELLS:,} cells. Save it as 'CSV UTF-8'.")
        has_formulas = any(cell.data_type == "f" for sheet in sheets for line in sheet.rows for cell in line)
        computed = _load(path, values=True) if has_formulas else book
        return {sheet.title: _lines(sheet, computed[sheet.title]) for sheet in sheets}
    except (InputError, MemoryError):
        raise
    except Exception as error:  # a damaged archive of XML can raise nearly anything
        raise InputError(f"{path} is not a readable .xlsx workbook ({error}). Save it as 'CSV UTF-8'.") from None


def _load(path: Path, values: bool) -> Any:
    import openpyxl  # slow to import

    with warnings.catch_warnings(action="ignore"):  # of styles and extensions that it does not keep
        return openpyxl.load_workbook(path, data_only=values, keep_links=False)


def _lines(sheet: Any, computed: Any) -> list[list[str]]:
    lines = [
        [_text(computed.cell(cell.row, cell.column), cell.data_type == "f") for cell in line] for line in sheet.rows
    ]
    for merged in sheet.merged_cells.ranges:  # a match's name, say, beside all of its clips
        for row in range(merged.min_row, min(merged.max_row, len(lines))):
            lines[row][merged.min_col - 1] = lines[merged.min_row - 1][merged.min_col - 1]
    return lines


def _text(cell: Any, is_formula: bool) -> str:
    value, shown_as = cell.value, cell.number_format
    if value is None:
        return UNCOMPUTED if is_formula and cell.data_type == "n" else ""
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(round(value.total_seconds(), 3), 60)
        clock = f"{minutes // 60:.0f}:{minutes % 60:02.0f}"
        return clock if "s" not in shown_as.lower() and not seconds else f"{clock}:{seconds:06.3f}"  # typed as 1:23
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, int | float) and not isinstance(value, bool):
        return f"{value:.15g}".zfill(len(shown_as) if re.fullmatch("0+", shown_as) else 0)  # an id shown as 007
    return str(value)
