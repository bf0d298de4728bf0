"""Which rows train, which choose the epoch and which test, and the checks that keep them apart."""

import itertools
import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from cache.recipe import Source
from data_manifests import InputError, Manifest, Row
from data_manifests.errors import bullet_list, count
from data_manifests.manifest import SPLITS
from data_manifests.splits import make_folds, make_split
from heads.data.kinship import Kinship
from heads.data.used_rows import UsedRow

log = logging.getLogger("groupact")
SMALL_SET = 300  # videos


def usable_rows(manifest: Manifest, column: str) -> list[Row]:
    """The rows that have a target and, if the manifest assigns splits, a split."""
    rows = [row for row in manifest.rows if getattr(row, column) is not None]
    if not rows:
        raise InputError(
            f"{manifest.path} has no {column.removesuffix('s')}s. "
            f"Add a column named `{column}`, and fill it in for each video to use."
        )
    if len(rows) < len(manifest.rows):
        log.info(f"Leaving out {count(len(manifest.rows) - len(rows), 'row')} with an empty `{column}`.")
    assigned = [row for row in rows if row.split]
    if 0 < len(assigned) < len(rows):
        log.warning(f"Leaving out {count(len(rows) - len(assigned), 'row')} with an empty `split`.")
    return assigned or rows


def split_rows(
    rows: list[Row], sources: Mapping[str, Source], kinship: Kinship, column: str, folds: int | None, with_val: bool
) -> list[list[Row]]:
    """The rows with their splits: for each fold, or else once. The manifest's own test split is in no fold."""
    units = kinship.units(rows, sources)
    if folds:
        pool = [row for row in rows if row.split != "test"]
        _refuse_leaks([row if row.split == "test" else replace(row, split="train") for row in rows], sources, kinship)
        made = make_folds(pool, [units[row.id] for row in pool], column, folds)
        return [[replace(row, split=splits[row.id]) for row in pool] for splits in made]
    is_given = bool(rows[0].split)
    if not is_given:
        splits = make_split(rows, [units[row.id] for row in rows], column)
        rows = [replace(row, split=splits[row.id]) for row in rows]
    if not with_val:
        rows = [replace(row, split="train") if row.split == "val" else row for row in rows]
    if is_given:
        _refuse_leaks(rows, sources, kinship)
    return [rows]


def tell_of_splits(given: Sequence[Row], parts: Sequence[Sequence[Row]]) -> None:
    rows = parts[0]
    if len(rows) < len(given):
        log.info(f"The folds leave the test split, {count(len(given) - len(rows), 'video')}, alone.")
    if len(parts) == 1 and not given[0].split:
        log.info(f"The manifest has no splits, so this run makes and saves its own: {describe_splits(rows)}.")
        for split in ("val", "test"):
            ids = [row.id for row in rows if row.split == split]
            log.info(f"  {split}: {', '.join(ids[:12]) or 'none'}{', ...' if len(ids) > 12 else ''}")
        if len(rows) < SMALL_SET:
            log.info("One split of so few videos is a noisy test. --folds 5 tests on every video once.")
    warn_of_shared_groups(rows)


def describe_splits(rows: Iterable[Row], test: str = "test") -> str:
    """`test` is what to call that split."""
    sizes = Counter(row.split for row in rows)
    return ", ".join(f"{sizes[split]} {test if split == 'test' else split}" for split in SPLITS if sizes[split])


def refuse_seen(
    rows: Sequence[Row], sources: Mapping[str, Source], seen: Sequence[UsedRow], kinship: Kinship, problem: str
) -> None:
    """`seen` are rows of a finished run."""
    id_of = {row.source: row.id for row in seen}
    overlaps = kinship.overlaps([sources[row.id] for row in rows], id_of)
    leaks = [
        f"row {row.number}: {row.id} ({row.split}) shares footage with the run's {id_of[overlaps[sources[row.id]]]}"
        for row in rows
        if sources[row.id] in overlaps
    ]
    if leaks:
        raise InputError(
            f"{problem}, so they cannot measure it. Remove these rows, or move them:\n{bullet_list(leaks)}"
        )


def warn_of_shared_groups(rows: Iterable[Row | UsedRow]) -> None:
    splits_of = defaultdict(set)
    for row in rows:
        splits_of[row.group].add(row.split)
    if shared := [group for group, splits in splits_of.items() if group and len(splits) > 1]:
        log.warning(
            f"There is footage of {count(len(shared), 'group')} in more than one split ({', '.join(shared[:5])}), "
            "so the results may be better than on a new group."
        )


def _refuse_leaks(rows: Sequence[Row], sources: Mapping[str, Source], kinship: Kinship) -> None:
    leaks = []
    for earlier, later in itertools.combinations(SPLITS, 2):
        row_of = {sources[row.id]: row for row in rows if row.split == earlier}
        later_rows = [row for row in rows if row.split == later]
        overlaps = kinship.overlaps([sources[row.id] for row in later_rows], row_of)
        for row in later_rows:
            if shared := overlaps.get(sources[row.id]):
                other = row_of[shared]
                leaks.append(f"row {other.number} ({other.id}, {earlier}) and row {row.number} ({row.id}, {later})")
    if leaks:
        raise InputError(
            "The same or overlapping footage, or a copy of it, is in two splits, which would flatter the results. "
            f"Put each pair in one split, or remove one of its rows:\n{bullet_list(leaks)}"
        )
