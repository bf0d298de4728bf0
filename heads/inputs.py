"""Finding a head's inputs in the cache, or saying how to make them."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from cache.store import DamagedEntry, FeatureSet
from cache.view import CacheView
from data_manifests import InputError, Row
from data_manifests.errors import bullet_list, count
from heads.examples import Example, join_by_time
from pipeline.extraction import require_videos, run_stages
from pipeline.extractors import EXTRACTORS, Actors, Extractor
from pipeline.extractors.clips import ClipExtractor
from pipeline.stages import plan_stages, restore_stage

log = logging.getLogger("groupact")
Consent = Callable[[str], bool]  # given the description of what is missing: extract it now?


@dataclass(frozen=True)
class Role:
    arrays: dict[str, int]  # that an entry must have, with their number of axes
    maker: type[Extractor]

    @property
    def kinds(self) -> list[str]:
        return [kind for kind, extractor in EXTRACTORS.items() if issubclass(extractor, self.maker)]


ROLES = {
    "backbone": Role({"features": 2}, ClipExtractor),
    "actors": Role({"features": 3, "boxes": 3, "valid": 2}, Actors),
}


def require_sources(view: CacheView, rows: Sequence[Row]) -> None:
    view.sources.require_agreement()
    lost = [f"row {row.number}: {view.sources.absent[row.id]}" for row in rows if row.id not in view.sources.known]
    if lost:
        raise InputError(
            f"{count(len(lost), 'video')} of {view.manifest.path} cannot be found, and the cache {view.cache.root} has "
            f"no record that fits:\n{bullet_list(lost, limit=5)}\nCorrect the paths or --cache, or remove the rows. To "
            "work without the videos, first run the `pipe` command on this manifest where they are."
        )


@dataclass(frozen=True)
class Inputs:
    """Reads these rows' inputs through a view."""

    view: CacheView
    rows: Sequence[Row]
    consent: Consent
    device: str | None

    def gather(self, wanted: Mapping[str, str | FeatureSet]) -> dict[str, FeatureSet]:
        """Each role's feature set, with an entry for every row."""
        view = self.view
        found = {role: view.find(each) if isinstance(each, str) else each for role, each in wanted.items()}
        present = {role: features for role, features in found.items() if features}
        absent = {role: str(wanted[role]) for role in found if role not in present}
        for role, features in present.items():
            self._check_arrays(role, features)
        for role, name in absent.items():
            self._check_makeable(role, name)
        partial = [(each, gaps) for each in present.values() if (gaps := view.missing(each, self.rows))]
        if not absent and not partial:
            with suppress(OSError):  # paths may have changed since extraction; a read-only cache goes without
                view.sources.leave_record(view.cache)
            return present

        problems = [view.not_found(name) for name in absent.values()] + [_describe_gaps(*each) for each in partial]
        commands = [f"pipe extract-{name}" for name in absent.values()]
        commands += [command for features, _ in partial for command in self._commands(features)]
        message = "\n".join([*problems, "Make them with:", bullet_list([view.command(each) for each in commands])])
        if not self.consent(message):
            raise InputError(f"{message}\nOr add --extract to this command.")
        made = self._extract(list(absent.values()), [features for features, _ in partial])
        return {role: present.get(role) or made[absent[role]] for role in wanted}

    def load(self, features: Mapping[str, FeatureSet], column: str, max_rows: int | None) -> list[Example]:
        """Every damaged entry is named and set aside, and then counts as missing."""

        def example(row: Row) -> Example:
            entries = {
                role: self.view.read(each, row.id, [*ROLES[role].arrays, "times"]) for role, each in features.items()
            }
            inputs = join_by_time(entries, max_rows)
            return Example(row.id, row.split or "", row.category, getattr(row, column), inputs)

        examples = {}
        for row in self.rows:
            try:
                examples[row.id] = example(row)
            except DamagedEntry as error:
                log.warning(str(error))
        if len(examples) < len(self.rows):
            self.gather(features)
        return [examples.get(row.id) or example(row) for row in self.rows]

    def _commands(self, features: FeatureSet) -> list[str]:
        if features.upstream and not self.view.find(features.upstream.handle):
            return [features.upstream.command, features.command]
        return [features.command]

    def _extract(self, kinds: list[str], partial: list[FeatureSet]) -> dict[str, FeatureSet]:
        require_videos(self.view)
        new = plan_stages({kind: EXTRACTORS[kind]() for kind in kinds}, self.view)
        outcome = run_stages(self.view, [*new, *map(restore_stage, partial)], self.rows, device=self.device)
        log.info("\n".join(map(str, outcome.stages)))
        if failed := [row for row in self.rows if row.id in outcome.failures]:
            lines = bullet_list([f"row {row.number} ({row.id}): {outcome.failures[row.id]}" for row in failed])
            raise InputError(f"{count(len(failed), 'video')} failed. Mend them, or remove their rows:\n{lines}")
        return {stage.features.name: stage.features for stage in new}

    def _check_makeable(self, role: str, name: str) -> None:
        if name in EXTRACTORS and name not in ROLES[role].kinds:
            raise _wrong_kind(role, name)
        if name not in EXTRACTORS:
            command = self.view.command(f"pipe extract-{ROLES[role].kinds[0]} --name {name.partition('@')[0]}")
            raise InputError(
                f"{self.view.not_found(name)} Check --{role}, or make them, for example with:\n  {command}"
            )

    def _check_arrays(self, role: str, features: FeatureSet) -> None:
        """One entry tells the kind. If it is damaged, look at them all, so that one extraction mends all."""
        gaps, damaged = {row.id for row in self.view.missing(features, self.rows)}, False
        for id in (row.id for row in self.rows if row.id not in gaps):
            try:
                arrays = self.view.read(features, id, ROLES[role].arrays)
            except DamagedEntry as error:
                log.warning(str(error))
                damaged = True
                continue
            if {name: array.ndim for name, array in arrays.items()} != ROLES[role].arrays:
                raise _wrong_kind(role, features.name)
            if not damaged:
                return


def _wrong_kind(role: str, name: str) -> InputError:
    return InputError(f"--{role} {name} is the wrong kind of features. It takes {' or '.join(ROLES[role].kinds)}.")


def _describe_gaps(features: FeatureSet, gaps: Sequence[Row]) -> str:
    examples = ", ".join(f"row {row.number} ({row.id})" for row in gaps[:3]) + (", ..." if len(gaps) > 3 else "")
    return (
        f"{features.handle} has no entry for {count(len(gaps), 'video')}: {examples}. "
        "They are new, changed or damaged, or they failed to extract."
    )
