"""Which rows train, which choose the epoch and which test, and the checks that keep them apart."""

import itertools
import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from cache.recipe import Footage, Source
from cache.store import FeatureSet
from data_manifests import InputError, Manifest, Row
from data_manifests.errors import bullet_list, count
from data_manifests.manifest import SPLITS
from data_manifests.splits import make_folds, make_split
from heads.data.examples import Example
from pipeline.stages import is_of_unknown_origin

log = logging.getLogger("groupact")
SMALL_SET = 300  # videos


@dataclass(frozen=True)
class UsedRow:
    """What a run remembers of a row."""

    id: str
    split: str
    target: Any  # as much as the task needs to be made again
    group: str | None
    source: Source
    merged: str | None = None
    category: str | None = None

    @classmethod
    def of(cls, row: Row, target: Any, source: Source) -> "UsedRow":
        return cls(row.id, row.split or "", target, row.group, source, row.merged, row.category)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "UsedRow":
        return cls(**{**saved, "source": Source(**saved["source"])})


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


def with_splits(rows: list[Row], sources: Mapping[str, Source], column: str, train_on_val: bool) -> list[Row]:
    """The rows with the manifest's splits, or else with a split made here. Either way, checked for leaks."""
    if not rows[0].split:
        made = make_split(rows, [sources[row.id].footage for row in rows], column)
        rows = [replace(row, split=made[row.id]) for row in rows]
        log.info(f"The manifest has no splits, so this run makes and saves its own: {describe_splits(rows)}.")
        for split in ("val", "test"):
            ids = [row.id for row in rows if row.split == split]
            log.info(f"  {split}: {', '.join(ids[:12]) or 'none'}{', ...' if len(ids) > 12 else ''}")
        if len(rows) < SMALL_SET:
            log.info("One split of so few videos is a noisy test. --folds 5 tests on every video once.")
    if train_on_val:
        rows = [replace(row, split="train") if row.split == "val" else row for row in rows]
    _refuse_shared_content(rows, sources)
    _warn_of_shared_groups(rows)
    return rows


def folds_of(
    rows: list[Row], sources: Mapping[str, Source], column: str, folds: int, with_val: bool
) -> list[list[Row]]:
    """Each fold's rows with their splits. The manifest's own test split is in none of them."""
    pool = [row for row in rows if row.split != "test"]
    if len(pool) < len(rows):
        _refuse_shared_content(
            [replace(row, split=row.split if row.split == "test" else "train") for row in rows], sources
        )
        log.info(f"The folds leave the test split, {count(len(rows) - len(pool), 'video')}, alone.")
    made = make_folds(pool, [sources[row.id].footage for row in pool], column, folds, with_val)
    return [[replace(row, split=splits[row.id]) for row in pool] for splits in made]


def held_out_from(used: list[UsedRow], rows: list[Row], sources: Mapping[str, Source]) -> list[Row]:
    """The rows that can measure a finished run. One without a split follows its footage, file or group in the run."""
    inherited: dict[object, str] = {}
    for row in sorted(used, key=lambda row: SPLITS.index(row.split)):  # train wins
        for link in (row.source, ("file", row.source.footage), row.group):
            inherited.setdefault(link, row.split)

    def split_of(row: Row) -> str:
        source = sources[row.id]
        related = [inherited.get(link, "test") for link in (("file", source.footage), row.group) if link]
        return row.split or inherited.get(source) or min(related, key=SPLITS.index)

    held_out = [replace(row, split=split) for row in rows if (split := split_of(row)) != "train"]
    if len(held_out) < len(rows):
        log.info(f"Leaving out {count(len(rows) - len(held_out), 'row')} of the run's training videos and groups.")
    trained_on, chosen_on = ([row.source for row in used if row.split == split] for split in ("train", "val"))
    refuse_seen(held_out, sources, trained_on, "The run was trained on some of these videos")
    test_rows = [row for row in held_out if row.split == "test"]
    refuse_seen(test_rows, sources, chosen_on, "The run's epoch was chosen on some of these videos")
    _warn_of_shared_groups([*(row for row in used if row.split == "train"), *held_out])
    return held_out


def refuse_twins(examples: Iterable[Example]) -> None:
    """Equal features betray the same footage in another container, which a file's digest does not."""
    first: dict[bytes, Example] = {}
    _refuse_leaks(
        [
            f"{twin.id} ({twin.split}) and {each.id} ({each.split}) have identical features"
            for each in examples
            if (twin := first.setdefault(each.inputs["mean"].tobytes(), each)).split != each.split
        ]
    )


def describe_splits(rows: Iterable[Row]) -> str:
    sizes = Counter(row.split for row in rows)
    return ", ".join(f"{sizes[split]} {split}" for split in SPLITS if sizes[split])


def refuse_seen(rows: Iterable[Row], sources: Mapping[str, Source], seen: Iterable[Source], problem: str) -> None:
    footage = Footage(seen)
    leaks = [f"row {row.number}: {row.id} ({row.split})" for row in rows if footage.overlapping(sources[row.id])]
    if leaks:
        raise InputError(
            f"{problem}, so they cannot measure it. Remove these rows, or move them:\n{bullet_list(leaks)}"
        )


def warn_of_origins(features: Iterable[FeatureSet]) -> None:
    for each in features:
        if is_of_unknown_origin(each):
            log.warning(
                f"{each.handle} is of unknown origin. If it was tuned on these videos, the results are too good."
            )


def _refuse_shared_content(rows: list[Row], sources: Mapping[str, Source]) -> None:
    leaks = []
    for earlier, later in itertools.combinations(SPLITS, 2):
        by_source = {sources[row.id]: row for row in rows if row.split == earlier}
        footage = Footage(by_source)
        for row in (row for row in rows if row.split == later):
            if (shared := footage.overlapping(sources[row.id])) and (other := by_source[shared]):
                leaks.append(f"row {other.number} ({other.id}, {earlier}) and row {row.number} ({row.id}, {later})")
    _refuse_leaks(leaks)


def _refuse_leaks(leaks: list[str]) -> None:
    if leaks:
        raise InputError(
            "The same or overlapping footage is in two splits, which would flatter the results. "
            f"Put each pair in one split, or remove one of its rows:\n{bullet_list(leaks)}"
        )


def _warn_of_shared_groups(rows: Iterable[Row | UsedRow]) -> None:
    splits_of = defaultdict(set)
    for row in rows:
        splits_of[row.group].add(row.split)
    if shared := [group for group, splits in splits_of.items() if group and len(splits) > 1]:
        log.warning(
            f"There is footage of {count(len(shared), 'group')} in more than one split ({', '.join(shared[:5])}), "
            "so the results may be better than on a new group."
        )
