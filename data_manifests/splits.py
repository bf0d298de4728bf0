"""The split that is made when a manifest has none."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import xxhash

from data_manifests.errors import InputError
from data_manifests.manifest import Row

SHARES = {"train": 0.65, "test": 0.2, "val": 0.15}


def make_split(rows: Sequence[Row], contents: Sequence[Hashable], column: str = "score") -> dict[str, str]:
    """Each id's split, stratified by category and target. Rows that share a group or a file's content stay together.

    The result depends on neither a seed nor the order of the rows. If `column` is the label, every class is in train.
    """
    units = sorted(_inseparable_units(rows, contents), key=lambda unit: _stratum(unit, column))
    if len(units) < 2:
        raise InputError(
            "No split can be made, because all rows share one group or one video file. "
            "Add a `split` column with train, val or test in each row."
        )
    # Deal the sorted units out, each to the split that is furthest below its share so far.
    members: dict[str, list[list[Row]]] = {split: [] for split in SHARES}
    sizes = dict.fromkeys(SHARES, 0)
    for unit in units:
        total = sum(sizes.values()) + len(unit)
        split = max(SHARES, key=lambda name: SHARES[name] * total - sizes[name])
        members[split].append(unit)
        sizes[split] += len(unit)
    if not members["test"] and not members["val"]:
        members["test"].append(members["train"].pop())
    # One large group can tip the sizes. Train is always the largest part, and test the next.
    parts = sorted(members.values(), key=lambda dealt: -sum(map(len, dealt)))
    if column == "label":
        _move_unseen_classes(parts[0], parts[:0:-1])
    return {row.id: split for split, dealt in zip(SHARES, parts, strict=True) for unit in dealt for row in unit}


def _move_unseen_classes(train: list[list[Row]], others: list[list[list[Row]]]) -> None:
    seen = {row.label for unit in train for row in unit}
    for part in others:
        for unit in list(part):
            if unseen := {row.label for row in unit} - seen:
                seen |= unseen
                part.remove(unit)
                train.append(unit)


def _inseparable_units(rows: Sequence[Row], contents: Sequence[Hashable]) -> list[list[Row]]:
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
    return [sorted(unit, key=lambda row: row.id) for unit in units.values()]


def _stratum(unit: list[Row], column: str) -> tuple[str, str, float, int]:
    scores = [row.score for row in unit if row.score is not None and column == "score"]
    first = unit[0]
    label = "" if scores else first.label or ""
    mean_score = sum(scores) / len(scores) if scores else 0.0
    return first.category or "", label, mean_score, xxhash.xxh3_64_intdigest(first.id.encode())
