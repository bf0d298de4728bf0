"""Checks that a finished run has seen nothing of the rows that are to measure it."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

from cache.identity.fingerprints import Fingerprints
from cache.recipe import Source
from cache.view import CacheView
from data_manifests import InputError, Row
from data_manifests.errors import count, some
from data_manifests.manifest import SPLITS
from heads.data import partition
from heads.data.inputs import imports_of
from heads.data.kinship import Kinship, named_part_of
from heads.runs.description import Description

log = logging.getLogger("groupact")
SAME_TARGETS = 0.9  # the share of common ids that keep their target in the same data set


def kinship_with(
    description: Description, view: CacheView, rows: Sequence[Row], sources: Mapping[str, Source]
) -> Kinship:
    """Between a run's rows and a manifest's. The run's fingerprints are in the cache that it was trained from."""
    stores = [view.cache.fingerprints]
    if own_cache := description.cache.found():
        stores.append(Fingerprints(own_cache / view.cache.fingerprints.folder.name))
    kinship = Kinship.of([*(row.source for row in description.rows), *(sources[row.id] for row in rows)], stores)
    if description.features["backbone"].imported and is_same_data_set(description, view):
        for used in description.rows:
            kinship.add_alias(used.source, used.named_part)
        for row in rows:
            kinship.add_alias(sources[row.id], named_part_of(row))
    return kinship


def is_same_data_set(description: Description, view: CacheView) -> bool:
    """Whether ids and paths mean what they meant to the run. Another data set may have the same ones."""
    if not view.manifest.is_file:
        return False
    own = description.manifest.found()
    if own and own.resolve() == view.manifest.path.resolve():
        return True
    used = {row.id: row for row in description.rows}
    common = [row for row in view.manifest.rows if row.id in used]
    if not common:
        return own is not None and own.resolve().parent == view.manifest.path.resolve().parent
    if description.task not in ("score", "label") or description.target != description.task:
        return True
    unchanged = sum(getattr(row, description.task) in (None, used[row.id].target) for row in common)
    return unchanged >= SAME_TARGETS * len(common)


def refuse_changed_imports(description: Description, view: CacheView) -> None:
    """An import's recipe is only its name, so the run's own rows are what shows that it still means the same."""
    imported = {role: each for role, each in description.features.items() if each.imported}
    if not imported or not is_same_data_set(description, view):
        return
    for role, features in imported.items():
        held = view.cache.held(features.recipe)
        changed = []
        for row in description.rows:
            then = row.imports.get(role)
            if then is None and role == "backbone" and row.source.key in held:  # as format 1 has it, without videos
                then = row.source.key
            if then and imports_of(view, imported, row.id).get(role, then) != then:
                changed.append(row.id)
        if changed:
            raise InputError(
                f"{features.name} has been imported again since the run was trained, with other arrays for "
                f"{count(len(changed), 'video')} ({some(changed)}). Train again, or import the same ones as then:\n"
                f"  {view.command(features.command)}"
            )


def held_out_rows(
    description: Description, view: CacheView, rows: list[Row], sources: Mapping[str, Source]
) -> list[Row]:
    """A row without a split takes the one that it, its file or its group had in the run. New ones are `test`."""
    by_name = description.features["backbone"].imported and is_same_data_set(description, view)
    inherited: dict[object, str] = {}
    for used in sorted(description.rows, key=lambda row: SPLITS.index(row.split)):  # train wins
        ties = [used.source, ("file", used.source.footage), ("group", used.group)]
        if by_name:
            ties += [("id", used.id), ("file", used.named_part.footage if used.named_part else None)]
        for tie in ties:
            inherited.setdefault(tie, used.split)

    def split_of(row: Row) -> str:
        source = sources[row.id]
        named_part = named_part_of(row)
        if own := row.split or inherited.get(source) or inherited.get(("id", row.id)):
            return own
        ties = [("file", source.footage), ("group", row.group), ("file", named_part.footage if named_part else None)]
        return min((inherited.get(tie, "test") for tie in ties if tie[1]), key=SPLITS.index)

    held_out = [replace(row, split=split) for row in rows if (split := split_of(row)) != "train"]
    if len(held_out) < len(rows):
        log.info(f"Leaving out {count(len(rows) - len(held_out), 'row')} of the run's training videos and groups.")
    partition.warn_of_shared_groups([*description.rows_of("train"), *held_out])
    return held_out


def refuse_seen_by_run(
    description: Description, rows: Sequence[Row], sources: Mapping[str, Source], kinship: Kinship
) -> None:
    test = [row for row in rows if row.split == "test"]
    trained_on = description.rows_of("train")
    chosen_on = description.rows_of("val")
    partition.refuse_seen(rows, sources, trained_on, kinship, "The run was trained on some of these videos")
    partition.refuse_seen(test, sources, chosen_on, kinship, "The run's epoch was chosen on some of these videos")


def refuse_seen_by_guide(
    guide: Description, view: CacheView, parts: Sequence[Sequence[Row]], sources: Mapping[str, Source]
) -> None:
    """`parts` are the rows with their splits, for each fold."""
    forbidden = {"test": guide.rows_of("train", "val", guide.adapts_to), "val": guide.rows_of("train")}
    for known in (sources, {**sources, **view.sources_of(guide.features["backbone"])}):  # imports go by their arrays
        kinship = kinship_with(guide, view, parts[0], known)
        for rows in parts:
            for split, seen in forbidden.items():
                problem = f"The guide run was trained or chosen on some of this manifest's {split} videos"
                partition.refuse_seen([row for row in rows if row.split == split], known, seen, kinship, problem)
