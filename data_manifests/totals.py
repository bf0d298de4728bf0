"""The lines of totals and averages that people put under a sheet's rows."""

import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from data_manifests.table import Table, plain_spelling

log = logging.getLogger("groupact")
SUMS = (
    *("total", "totals", "subtotal", "sum", "count", "summe", "gesamt", "gesamtergebnis", "somme", "totale"),
    *("totaal", "suma", "итого", "合计", "总计", "合計", "합계"),
)
AVERAGES = (
    *("average", "avg", "mean", "median", "mittelwert", "durchschnitt", "moyenne", "promedio", "média"),
    *("gemiddelde", "среднее", "平均", "平均值", "평균"),
)
SPREADS = ("min", "minimum", "max", "maximum", "sd", "std", "stdev", "deviation")
FILLERS = ("grand", "sub", "overall", "score", "scores", "standard", "dev", "général", "general", "all", "of")


def without_totals(path: Path, table: Table, columns: tuple[str, ...], is_file: Callable[[str], bool]) -> Table:
    """`columns` are those that name a row. A video that is really called so stays."""
    kept = []
    summary_words = {*SUMS, *AVERAGES}
    for number, cells in table.rows:
        names = [cells[column] for column in columns if cells.get(column) and not cells[column].isdigit()]
        is_summary = bool(names) and all(_is_made_of(name, summary_words) and not is_file(name) for name in names)
        if is_summary and not cells.get("split", "").isalpha():
            log.info(f"Leaving out row {number} of {path}, {names[0]!r}, which sums up the others.")
            summary_words |= set(SPREADS)  # anywhere but under a total, Max and Min are people
        else:
            kept.append((number, cells))
    return replace(table, rows=kept)


def _is_made_of(name: str, summary_words: set[str]) -> bool:
    words = set(plain_spelling(name).rstrip(":. ").split()).difference(FILLERS)
    return bool(words) and words <= summary_words
