"""Finding a head's inputs in the cache, or saying how to make them."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from cache.recipe import Source
from cache.store import DamagedEntry, FeatureSet
from cache.view import CacheView
from data_manifests import InputError, Row
from data_manifests.errors import bullet_list, count
from heads.data.roles import ANY_BACKBONE, Needs, frames_and_size
from pipeline.extraction import require_videos, run_stages
from pipeline.extractors import EXTRACTORS, Extractor, Maps
from pipeline.stages import is_of_unknown_origin, plan_stages, restore_stage

log = logging.getLogger("groupact")
Consent = Callable[[str], bool]  # given the description of what is missing: extract it now?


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


@dataclass(frozen=True)
class Inputs:
    """What a head needs for these rows, seen through a view."""

    view: CacheView
    rows: Sequence[Row]
    needs: Needs
    consent: Consent
    device: str | None
    preset: str | None = None

    def rows_of(self, role: str) -> list[Row]:
        return [row for row in self.rows if row.split == "train" or not self.needs.roles[role].training_only]

    def gather(self, wanted: Mapping[str, str | FeatureSet]) -> dict[str, FeatureSet]:
        """The feature set of each role that these rows need, with all of its entries."""
        view, found = self.view, self._find(wanted)
        present = {role: features for role, features in found.items() if features}
        for role, features in present.items():
            self._check_arrays(role, features)
        absent: dict[str, tuple[str, Extractor]] = {}  # the name that was asked for, and what makes it
        backbone = present["backbone"].options if "backbone" in present else {}
        for role in (role for role in found if role not in present):
            absent[role] = str(wanted[role]), (maker := self._maker(role, str(wanted[role]), backbone))
            backbone = maker.options() if role == "backbone" else backbone
        gaps = {role: rows for role, each in present.items() if (rows := view.missing(each, self.rows_of(role)))}
        if not absent and not gaps:
            with suppress(OSError):  # paths may have changed since extraction; a read-only cache goes without
                view.sources.leave_record(view.cache)
            return present
        self._ask(absent, gaps, present)
        made = self._extract(absent, gaps, present)
        return {role: present.get(role) or made[role] for role in found}

    def _find(self, wanted: Mapping[str, str | FeatureSet]) -> dict[str, FeatureSet | None]:
        """None for a role that has to be extracted. An optional one that is not cached is left out."""
        found = {}
        for role in (role for role in self.needs.roles if self.rows_of(role) and role in wanted):
            found[role], kind = (
                self.view.find(each) if isinstance(each := wanted[role], str) else each,
                self.needs.roles[role],
            )
            if not found[role] and kind.if_absent and each in kind.usual_names:
                log.info(f"No {each} are cached, {kind.if_absent}.")
                del found[role]
        if self._reads_video:
            self._require_videos_at_hand()
            found["backbone"] = found["backbone"] or self._pooled_backbone(str(wanted["backbone"]), found.get("flow"))
        return found

    def _ask(
        self,
        absent: Mapping[str, tuple[str, Extractor]],
        gaps: Mapping[str, list[Row]],
        present: Mapping[str, FeatureSet],
    ) -> None:
        """Stops with the commands that make what is missing, unless the user agrees to run them now."""
        # One pass for the baseline's means is nothing beside fine-tuning, so it needs no asking.
        asked = {role: rows for role, rows in gaps.items() if not (self._reads_video and _is_pooled(present[role]))}
        if not absent and not asked:
            return
        problems = [self.view.not_found(name) for name, _ in absent.values()]
        problems += [_describe_gaps(present[role], rows) for role, rows in asked.items()]
        commands = [maker.command(name) for name, maker in absent.values()]
        commands += [command for role in asked for command in self._commands(present[role])]
        message = "\n".join([*problems, "Make them with:", bullet_list(list(map(self.view.command, commands)))])
        if any(present[role].imported for role in asked):
            raise InputError(message)
        if not self.consent(message):
            others = [self.needs.roles[role].otherwise for role in absent]
            raise InputError(" ".join([f"{message}\nOr add --extract to this command.", *others]).strip())

    @property
    def _reads_video(self) -> bool:
        return bool(self.needs.draw and self.needs.draw.from_video)

    def _require_videos_at_hand(self) -> None:
        absent = self.view.sources.absent
        if lost := [f"row {row.number}: {absent[row.id]}" for row in self.rows if row.id in absent]:
            raise InputError(f"A fine-tuned head reads the videos themselves:\n{bullet_list(lost, limit=5)}")

    def _pooled_backbone(self, name: str, flow: FeatureSet | None) -> FeatureSet:
        """Fine-tuning needs no maps. Their means give the baseline, and their recipe the frames and weights."""
        maps = self._maker("backbone", name, {})
        assert isinstance(maps, Maps)
        pooled = replace(maps, pooled=True, stage="last", **frames_and_size(flow.options if flow else {}))
        require_trainable(pooled)
        return plan_stages({pooled.default_name: pooled}, self.view)[0].features

    def _commands(self, features: FeatureSet) -> list[str]:
        if features.upstream and not self.view.find(features.upstream.handle):
            return [features.upstream.command, features.command]
        return [features.command]

    def _extract(
        self, new: Mapping[str, tuple[str, Extractor]], gaps: Mapping[str, list[Row]], present: Mapping[str, FeatureSet]
    ) -> dict[str, FeatureSet]:
        require_videos(self.view)
        stages = dict(zip(new, plan_stages(dict(new.values()), self.view), strict=True))
        stages |= {role: restore_stage(present[role]) for role in gaps}
        for training_only in (False, True):
            if roles := [role for role in stages if self.needs.roles[role].training_only == training_only]:
                rows = self.rows_of(roles[0])
                outcome = run_stages(self.view, [stages[role] for role in roles], rows, device=self.device)
                log.info("\n".join(map(str, outcome.stages)))
                if failed := [row for row in rows if row.id in outcome.failures]:
                    lines = bullet_list([f"row {row.number} ({row.id}): {outcome.failures[row.id]}" for row in failed])
                    raise InputError(f"{count(len(failed), 'video')} failed. Mend them, or remove their rows:\n{lines}")
        return {role: stage.features for role, stage in stages.items()}

    def _maker(self, role: str, name: str, backbone: Mapping[str, object]) -> Extractor:
        wanted = self.needs.roles[role]
        if maker := wanted.maker(name, self.preset, backbone):
            return maker
        if name in EXTRACTORS or ANY_BACKBONE.maker(name, None, {}):
            raise self._wrong_kind(role, name)
        usual = self._maker(role, wanted.usual_names[0], backbone)
        command = self.view.command(usual.command(name.partition("@")[0]))
        raise InputError(
            f"{self.view.not_found(name)} Check {_flag(role)}, or make them, for example with:\n  {command}"
        )

    def _check_arrays(self, role: str, features: FeatureSet) -> None:
        """One entry tells the kind. If it is damaged, look at them all, so that one extraction mends all."""
        wanted, rows = self.needs.roles[role], self.rows_of(role)
        gaps, damaged = {row.id for row in self.view.missing(features, rows)}, False
        for id in (row.id for row in rows if row.id not in gaps):
            try:
                arrays = self.view.read(features, id, wanted.arrays)
            except DamagedEntry as error:
                log.warning(str(error))
                damaged = True
                continue
            if {name: array.ndim for name, array in arrays.items()} not in wanted.layouts:
                raise self._wrong_kind(role, features.name)
            if not damaged:
                return

    def _wrong_kind(self, role: str, name: str) -> InputError:
        usual = self.needs.roles[role].usual_names
        command = self.view.command(self._maker(role, usual[0], {}).command(usual[0]))
        return InputError(
            f"{_flag(role)} {name} is the wrong kind of features for this head. It takes {' or '.join(usual)}. "
            f"To make {usual[0]}:\n  {command}"
        )


def require_trainable(maps: Maps) -> None:
    if maps.model == "i3d":
        raise InputError("I3D cannot be fine-tuned here. Leave out --finetune, or use --backbone resnet18.")


def _flag(role: str) -> str:
    return f"--{role.partition('+')[0]}"


def _is_pooled(features: FeatureSet) -> bool:
    return bool(features.options.get("pooled"))


def _describe_gaps(features: FeatureSet, gaps: Sequence[Row]) -> str:
    examples = ", ".join(f"row {row.number} ({row.id})" for row in gaps[:3]) + (", ..." if len(gaps) > 3 else "")
    return (
        f"{features.handle} has no entry for {count(len(gaps), 'video')}: {examples}. "
        "They are new, changed or damaged, or they failed to extract or import."
    )
