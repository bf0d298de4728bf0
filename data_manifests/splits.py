"""The split that is made when a manifest has none, and folds for cross-validation.

Both are stratified by category and target, and keep rows together that share a group or a file's content. They depend
on neither a seed nor the order of the rows.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import xxhash

from data_manifests.errors import InputError
from data_manifests.manifest import Row

SHARES = {"train": 0.65, "test": 0.2, "val": 0.15}

Unit = list[Row]  # rows that cannot be parted


def make_split(rows: Sequence[Row], contents: Sequence[Hashable], column: str = "score") -> dict[str, str]:
    """Each id's split. If `column` is the label, every class is in train."""
    units = _inseparable_units(rows, contents, column)
    if len(units) < 2:
        raise InputError(
            "No split can be made, because all rows share one group or one video file, or are copies of it. "
            "Add a `split` column with train, val or test in each row."
        )
    parts = _deal(units, list(SHARES.values()))
    if not parts[1] and not parts[2]:
        parts[1].append(parts[0].pop())
    # One large group can tip the sizes. Train is always the largest part, and test the next.
    parts.sort(key=lambda dealt: -sum(map(len, dealt)))
    if column == "label":
        _move_unseen_classes(parts[0], parts[:0:-1])
    return _by_id(dict(zip(SHARES, parts, strict=True)))


def make_folds(rows: Sequence[Row], contents: Sequence[Hashable], column: str, folds: int) -> list[dict[str, str]]:
    """For each fold, each id's split. Every row is in `test` once, and otherwise in `train`."""
    units = _inseparable_units(rows, contents, column)
    if len(units) < folds:
        raise InputError(
            f"--folds {folds} needs as many groups or video files, since those are never cut. There are {len(units)}."
        )
    splits = []
    for test in _deal(units, [1 / folds] * folds):
        tested = {unit[0].id for unit in test}
        splits.append(_by_id({"train": [unit for unit in units if unit[0].id not in tested], "test": test}))
    return splits


def _deal(units: list[Unit], shares: list[float]) -> list[list[Unit]]:
    """Each unit goes to the part that is furthest below its share so far."""
    parts: list[list[Unit]] = [[] for _ in shares]
    sizes = [0] * len(shares)
    for unit in units:
        total = sum(sizes) + len(unit)
        part = max(range(len(shares)), key=lambda place: shares[place] * total - sizes[place])
        parts[part].append(unit)
        sizes[part] += len(unit)
    return parts


def _by_id(parts: dict[str, list[Unit]]) -> dict[str, str]:
    return {row.id: split for split, dealt in parts.items() for unit in dealt for row in unit}


def _move_unseen_classes(train: list[Unit], others: list[list[Unit]]) -> None:
    seen = {row.label for unit in train for row in unit}
    for part in others:
        for unit in list(part):
            if unseen := {row.label for row in unit} - seen:
                seen |= unseen
                part.remove(unit)
                train.append(unit)


def _inseparable_units(rows: Sequence[Row], contents: Sequence[Hashable], column: str) -> list[Unit]:
    """In the order of their strata."""
    from scipy.cluster.hierarchy import DisjointSet

    linked = DisjointSet(range(len(rows)))
    first_with: dict[Hashable, int] = {}
    for place, (row, content) in enumerate(zip(rows, contents, strict=True)):
        linked.merge(place, first_with.setdefault(("content", content), place))
        if row.group:
            linked.merge(place, first_with.setdefault(("group", row.group), place))
    units = defaultdict(list)
    for place, row in enumerate(rows):
        units[linked[place]].append(row)
    ordered = [sorted(unit, key=lambda row: row.id) for unit in units.values()]
    return sorted(ordered, key=lambda unit: _stratum(unit, column))


def _stratum(unit: Unit, column: str) -> tuple[str, str, float, int]:
    scores = [row.score for row in unit if row.score is not None and column == "score"]
    first = unit[0]
    label = "" if scores else first.label or ""
    mean_score = sum(scores) / len(scores) if scores else 0.0
    return first.category or "", label, mean_score, xxhash.xxh3_64_intdigest(first.id.encode())
