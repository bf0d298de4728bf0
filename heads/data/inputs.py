"""Finding a head's inputs in the cache, or saying how to make them."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from cache.recipe import Source
from cache.store import DamagedEntry, FeatureSet
from cache.view import CacheView
from data_manifests import InputError, Row
from data_manifests.errors import bullet_list, count
from heads.data.roles import ANY_BACKBONE, Needs, flag_for
from pipeline.extraction import require_videos, run_stages
from pipeline.extractors import EXTRACTORS, Extractor
from pipeline.stages import Stage, is_of_unknown_origin, plan_stages, restore_stage

log = logging.getLogger("groupact")


class NotExtracted(InputError):
    """Features are missing that could be extracted. `missing` says which, and how."""

    def __init__(self, missing: str, other_ways: str) -> None:
        super().__init__(f"{missing}\nOr add --extract to this command. {other_ways}".strip())
        self.missing = missing


def identities(view: CacheView, rows: Sequence[Row], backbone: str | FeatureSet) -> dict[str, Source]:
    """What each row is: its video's content, or for want of one its imported array."""
    features = view.find(backbone) if isinstance(backbone, str) else backbone
    if not features or not features.imported:
        view.sources.require_agreement()
    sources = (view.sources_of(features) if features else {}) | view.sources.known
    lost = [row for row in rows if row.id not in sources]
    if lost and features and features.imported:
        raise InputError(f"{_describe_gaps(features, lost)} Import them, as with:\n  {view.command(features.command)}")
    if lost and not any(row.video for row in lost):
        name = backbone if isinstance(backbone, str) else backbone.name
        command = view.command(f"pipe import {name.partition('@')[0]} PATH")
        raise InputError(f"{view.not_found(name)} Its rows name no videos, so import their features:\n  {command}")
    if lost:
        lines = [f"row {row.number}: {view.sources.absent[row.id]}" for row in lost]
        raise InputError(
            f"{count(len(lost), 'video')} of {view.manifest.path} cannot be found, and the cache {view.cache.root} has "
            f"no record that fits:\n{bullet_list(lines, limit=5)}\nCorrect the paths or --cache, or remove the rows. "
            "To work without the videos, first run the `pipe` command on this manifest where they are."
        )
    return sources


def imports_of(view: CacheView, features: Mapping[str, FeatureSet], id: str) -> dict[str, str]:
    """By role, the source key of each of a row's imported inputs. Other inputs are fixed by their recipe."""
    imported = {role: view.sources_of(each) for role, each in features.items() if each.imported}
    return {role: sources[id].key for role, sources in imported.items() if id in sources}


def warn_of_origins(features: Mapping[str, FeatureSet]) -> None:
    for each in features.values():
        if is_of_unknown_origin(each):
            log.warning(
                f"{each.handle} is of unknown origin. If it was tuned on these videos, the results are too good."
            )


class Unmade(NamedTuple):
    name: str  # that was asked for
    extractor: Extractor  # that makes it


@dataclass(frozen=True)
class Inputs:
    """What a head needs for these rows, seen through a view."""

    view: CacheView
    rows: Sequence[Row]
    needs: Needs
    extract: bool  # whether missing features may be extracted
    device: str | None
    preset: str | None = None

    def rows_of(self, role: str) -> list[Row]:
        return [row for row in self.rows if row.split == "train" or not self.needs.roles[role].training_only]

    def gather(self, wanted: Mapping[str, str | FeatureSet]) -> dict[str, FeatureSet]:
        """The feature set of each role that these rows need, with all of its entries."""
        present, absent = self._find(wanted)
        gaps = {}
        for role, features in present.items():
            self._check_arrays(role, features)
            if missing := self.view.missing(features, self.rows_of(role)):
                gaps[role] = missing
        if absent or gaps:
            self._require_leave_to_extract(absent, gaps, present)
            present |= self._extract(absent, gaps, present)
        else:
            with suppress(OSError):  # paths may have changed since extraction; a read-only cache goes without
                self.view.sources.leave_record(self.view.cache)
        return {role: present[role] for role in self.needs.roles if role in present}

    def _find(self, wanted: Mapping[str, str | FeatureSet]) -> tuple[dict[str, FeatureSet], dict[str, Unmade]]:
        """By role, those that are cached and those that are not. An optional one that is not is left out."""
        present = {}
        names = {}
        for role, kind in self.needs.roles.items():
            if role not in wanted or not self.rows_of(role):
                continue
            asked = wanted[role]
            found = self.view.find(asked) if isinstance(asked, str) else asked
            if found:
                present[role] = found
            elif kind.if_absent and asked in kind.usual_names:
                log.info(f"No {asked} are cached, {kind.if_absent}.")
            else:
                names[role] = str(asked)

        for role in list(names):
            if other := self._stand_in(role, names[role], present):
                log.info(f"No {names.pop(role)} are cached, so {other.handle} serve as the {role}.")
                present[role] = other

        options = {role: features.options for role, features in present.items()}
        absent = {}
        for role, name in names.items():
            absent[role] = Unmade(name, self._maker(role, name, options))
            options[role] = absent[role].extractor.options()
        if self.needs.reads_video:
            self._require_videos_at_hand()
            if "backbone" in absent:  # it is made unasked: one pass over the videos is nothing beside fine-tuning
                stand_in = absent.pop("backbone").extractor
                present["backbone"] = plan_stages({stand_in.default_name: stand_in}, self.view)[0].features
        return present, absent

    def _stand_in(self, role: str, name: str, present: Mapping[str, FeatureSet]) -> FeatureSet | None:
        """None if the user named other features, or follows a paper's recipe."""
        kind = self.needs.roles[role]
        if name not in kind.usual_names or self.preset:
            return None
        made_from = [each for features in present.values() for each in features.lineage()]
        return next((each for each in made_from if each.recipe.extractor == kind.stand_in), None)

    def _require_leave_to_extract(
        self, absent: Mapping[str, Unmade], gaps: Mapping[str, list[Row]], present: Mapping[str, FeatureSet]
    ) -> None:
        """Without it, stop with the commands that make what is missing."""
        gaps = {role: rows for role, rows in gaps.items() if role != "backbone" or not self.needs.reads_video}
        if not absent and not gaps:
            return
        problems = [self.view.not_found(each.name) for each in absent.values()]
        problems += [_describe_gaps(present[role], rows) for role, rows in gaps.items()]
        commands = [each.extractor.command(each.name) for each in absent.values()]
        commands += [command for role in gaps for command in self._commands(present[role])]
        message = "\n".join([*problems, "Make them with:", bullet_list(list(map(self.view.command, commands)))])
        if any(present[role].imported for role in gaps):
            raise InputError(message)
        if not self.extract:
            raise NotExtracted(message, " ".join(self.needs.roles[role].otherwise for role in absent).strip())

    def _require_videos_at_hand(self) -> None:
        absent = self.view.sources.absent
        if lost := [f"row {row.number}: {absent[row.id]}" for row in self.rows if row.id in absent]:
            raise InputError(f"A fine-tuned head reads the videos themselves:\n{bullet_list(lost, limit=5)}")

    def _commands(self, features: FeatureSet) -> list[str]:
        *upstreams, _ = features.lineage()
        return [*(each.command for each in upstreams if not self.view.find(each.handle)), features.command]

    def _extract(
        self, absent: Mapping[str, Unmade], gaps: Mapping[str, list[Row]], present: Mapping[str, FeatureSet]
    ) -> dict[str, FeatureSet]:
        require_videos(self.view)
        planned = plan_stages({each.name: each.extractor for each in absent.values()}, self.view)
        known: dict[str, Stage] = {stage.features.handle: stage for each in planned for stage in each.lineage()}
        by_name = {stage.features.name: stage for stage in planned}
        stages = {role: by_name[each.name] for role, each in absent.items()}
        stages |= {role: restore_stage(present[role], known) for role in gaps}
        for training_only in (False, True):
            if roles := [role for role in stages if self.needs.roles[role].training_only == training_only]:
                self._run([stages[role] for role in roles], self.rows_of(roles[0]))
        return {role: stage.features for role, stage in stages.items()}

    def _run(self, stages: Sequence[Stage], rows: Sequence[Row]) -> None:
        summary = run_stages(self.view, stages, rows, device=self.device)
        log.info("\n".join(map(str, summary.stages)))
        if failed := [row for row in rows if row.id in summary.failures]:
            lines = bullet_list([f"row {row.number} ({row.id}): {summary.failures[row.id]}" for row in failed])
            raise InputError(f"{count(len(failed), 'video')} failed. Mend them, or remove their rows:\n{lines}")

    def _maker(self, role: str, name: str, others: Mapping[str, Mapping[str, Any]]) -> Extractor:
        if maker := self.needs.roles[role].maker(name, self.preset, others):
            return maker
        if name in EXTRACTORS or ANY_BACKBONE.maker(name, None, {}):
            raise self._wrong_kind(role, name)
        command = self._example_command(role, name.partition("@")[0], others)
        raise InputError(
            f"{self.view.not_found(name)} Check {flag_for(role)}{name}, or make them, for example with:\n  {command}"
        )

    def _example_command(self, role: str, name: str, others: Mapping[str, Mapping[str, Any]]) -> str:
        """That makes features of the role's kind under this name."""
        kind = self.needs.roles[role]
        usual = kind.maker(kind.usual_names[0], self.preset, others) if kind.usual_names else None
        return self.view.command(usual.command(name) if usual else f"pipe import {name} PATH --fps R")

    def _check_arrays(self, role: str, features: FeatureSet) -> None:
        """One entry tells the kind. If it is damaged, look at them all, so that one extraction mends all."""
        wanted = self.needs.roles[role]
        rows = self.rows_of(role)
        gaps = {row.id for row in self.view.missing(features, rows)}
        found_damage = False
        for row in rows:
            if row.id in gaps:
                continue
            try:
                arrays = self.view.read(features, row.id, wanted.arrays)
            except DamagedEntry as error:
                log.warning(str(error))
                found_damage = True
                continue
            if {name: array.ndim for name, array in arrays.items()} not in wanted.layouts:
                raise self._wrong_kind(role, features.name)
            if not found_damage:
                return

    def _wrong_kind(self, role: str, name: str) -> InputError:
        kind = self.needs.roles[role]
        problem = f"{flag_for(role)}{name} is the wrong kind of features for this head."
        if not kind.usual_names:
            return InputError(f"{problem} It takes arrays with these numbers of axes: {kind.layouts[0]}.")
        command = self._example_command(role, kind.usual_names[0], {})
        return InputError(
            f"{problem} It takes {' or '.join(kind.usual_names)}. To make {kind.usual_names[0]}:\n  {command}"
        )


def _describe_gaps(features: FeatureSet, gaps: Sequence[Row]) -> str:
    examples = ", ".join(f"row {row.number} ({row.id})" for row in gaps[:3]) + (", ..." if len(gaps) > 3 else "")
    return (
        f"{features.handle} has no entry for {count(len(gaps), 'video')}: {examples}. "
        "They are new, changed or damaged, or they failed to extract or import."
    )
