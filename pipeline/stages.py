"""From the extractors that a user asks for to stages: each with its recipe, and the stages that it reads."""

import dataclasses
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PureWindowsPath

from cache.recipe import Recipe, key_of
from cache.store import Cache, FeatureSet, check_name
from cache.view import CacheView
from data_manifests import InputError
from pipeline.extractors import EXTRACTORS, Extractor
from pipeline.extractors.base import EntryExtractor, Upstream
from pipeline.extractors.code_keys import code_key
from pipeline.extractors.origins import origin_of
from pipeline.sampling import Sampling
from pipeline.video import DECODER_VERSION


@dataclass(frozen=True, eq=False)
class Stage:
    features: FeatureSet
    extractor: Extractor
    upstreams: tuple["Stage", ...] = ()  # what it reads, apart from imports

    @cached_property
    def reads_entries(self) -> bool:
        """Whole ones, in place of frames."""
        return isinstance(self.extractor, EntryExtractor)

    @cached_property
    def read_as_frames(self) -> str | None:
        """The array of its upstream that it cuts windows from, in place of the video's frames."""
        return next((wanted.in_place_of_frames for wanted in self.extractor.upstreams()), None)

    @cached_property
    def in_step_with(self) -> "Stage | None":
        """The upstream whose time steps it shares, and beside which it can therefore run."""
        if self.reads_entries or self.read_as_frames or not self.upstreams or self.upstreams[0].reads_entries:
            return None
        return self.upstreams[0]

    @cached_property
    def placed_by(self) -> FeatureSet | None:
        """An upstream that has times of its own. This stage's frames move to the nearest of those."""
        if self.reads_entries or self.read_as_frames or self.in_step_with:
            return None
        return next(iter(self.features.upstreams), None)

    @cached_property
    def wave(self) -> int:
        """Stages run in waves, since one that reads a whole entry must wait until that is made."""
        if self.in_step_with:
            return self.in_step_with.wave
        return max((upstream.wave + 1 for upstream in self.upstreams), default=0)

    @property
    def sampling(self) -> Sampling:
        return self.in_step_with.sampling if self.in_step_with else self.extractor.sampling()

    def lineage(self) -> list["Stage"]:
        """All that it reads, directly or not, and last itself. Each comes once, after what it reads."""
        earlier = [each for upstream in self.upstreams for each in upstream.lineage()]
        return list(dict.fromkeys([*earlier, self]))

    def check_imports(self, view: CacheView) -> None:
        """Refuse to go on from an import that has been replaced since."""
        if _reads_an_earlier_import(self.features, view):
            unpinned = self.extractor
            for wanted, read in zip(self.extractor.upstreams(), self.features.upstreams, strict=True):
                unpinned = unpinned.reading(wanted, read.name if read.requested else wanted.name)
            raise InputError(
                f"{self.features.handle} was made from an import that has changed since. "
                f"Make it afresh with:\n  {view.command(unpinned.command(self.features.name))}"
            )

    def staleness(self, cache: Cache) -> str | None:
        """Why its command would now make other features, as far as can be told without a download."""
        recipe = self.features.recipe
        written = self.extractor.local_weights or ""
        local, exists = PureWindowsPath(written), Path(written).exists()  # the first reads any system's paths
        if local.root and (not exists or _checksum(self.extractor, cache) != recipe.weights):
            return (
                f"it was made with the weights {local.name} (checksum {str(recipe.weights)[:12]}), and {written} "
                f"{'has changed since' if exists else 'is not there'}. "
                "`heads predict` and `heads eval` take that file as --weights FILE"
            )
        if (recipe.version, recipe.settings.get("decoder")) != (self.extractor.version, DECODER_VERSION):
            return "it was made by a version of groupact that decodes or computes differently"
        return None

    def check_weights(self, cache: Cache) -> None:
        """On another machine than the one that planned it."""
        if (reason := self.staleness(cache)) or _checksum(self.extractor, cache) != self.features.recipe.weights:
            raise InputError(f"A worker cannot make {self.features.handle}: {reason or 'it has other weights'}.")

    def check_current(self, view: CacheView) -> None:
        """Refuse to add entries to a recipe with other weights, or other code, than made it."""
        if reason := self.staleness(view.cache):
            raise InputError(
                f"{self.features.handle} cannot be added to: {reason}. To make it afresh:\n  {self.features.command}"
            )
        now = _recipe(self, view)
        then = self.features.recipe
        if "code" in now.settings and "code" not in then.settings:
            # Format 1 keyed a notebook's extractor without its fields and code. Only its runs still ask for it.
            now = dataclasses.replace(now, settings={name: now.settings.get(name) for name in then.settings})
        if now.key != then.key:
            changed = ", ".join(name for name, value in now.facts().items() if then.facts().get(name) != value)
            raise InputError(
                f"{self.features.handle} cannot be built on, because this has changed since it was made: "
                f"{changed}. Make it afresh with:\n  {self.features.command}"
            )


def plan_stages(extractors: Mapping[str, Extractor], view: CacheView) -> list[Stage]:
    """The stages for these named extractors, in the given order. What they read is planned too."""
    planner = _Planner(extractors, view)
    return [planner.stage_named(name) for name in extractors]


class _Planner:
    def __init__(self, requested: Mapping[str, Extractor], view: CacheView) -> None:
        self._requested = requested
        self._view = view
        self._by_handle: dict[str, Stage] = {}  # so that a stage that several read is made once
        self._unfinished: list[str] = []

    def stage_named(self, name: str) -> Stage:
        if name in self._unfinished:
            raise InputError(f"These stages read each other in a circle: {', '.join(self._unfinished)}.")
        self._unfinished.append(name)
        stage = self._plan(name, self._requested[name], requested=True)
        self._unfinished.pop()
        return stage

    def _plan(self, name: str, extractor: Extractor, requested: bool) -> Stage:
        check_name(name)
        if len(extractor.upstreams()) > 1 and not isinstance(extractor, EntryExtractor):
            raise InputError(f"{extractor.kind} reads several stages, so it must be an EntryExtractor.")
        reads = []
        upstreams = []
        for wanted in extractor.upstreams():
            read, upstream = self._upstream(getattr(extractor, wanted.option), wanted)
            is_fit = _serves(upstream.extractor, wanted) if upstream else not wanted.in_place_of_frames
            if not is_fit:
                raise InputError(
                    f"{name} cannot read {read.handle}: it needs {wanted.default.kind} "
                    f"made as by `{wanted.default.command(wanted.name)}`, not by `{read.command}`."
                )
            extractor = extractor.reading(wanted, read.handle)
            reads.append(read)
            if upstream:
                upstreams.append(upstream)
        unkeyed = Recipe(extractor.kind, extractor.version, {})
        features = FeatureSet(name, unkeyed, extractor.command(name), extractor.options(), requested, tuple(reads))
        recipe = _recipe(Stage(features, extractor, tuple(upstreams)), self._view)
        stage = Stage(dataclasses.replace(features, recipe=recipe), extractor, tuple(upstreams))
        return self._by_handle.setdefault(stage.features.handle, stage)

    def _upstream(self, handle: str, wanted: Upstream) -> tuple[FeatureSet, Stage | None]:
        """The features, and the stage that makes them unless they are imported."""
        if handle.removesuffix("@") in self._requested:
            stage = self.stage_named(handle.removesuffix("@"))
            return stage.features, stage
        view = self._view
        found = view.cache.candidates(handle, view.keys_of)
        if handle == wanted.name:
            found = [
                each for each in found if wanted.takes_the_users and (each.imported or _was_made_for(each, wanted))
            ]
            found = [each for each in found if not _reads_an_earlier_import(each, view)] or found
            if not found:
                stage = self._plan(wanted.made_as or handle, wanted.default, requested=False)
                return stage.features, stage
        if not found:
            command = view.command(wanted.default.command(handle.partition("@")[0]))
            raise InputError(f"{view.not_found(handle)} Make them with:\n  {command}")
        features = view.cache.only(found, view.keys_of)
        if features.imported:
            return features, None
        stage = restore_stage(features, self._by_handle)
        stage.check_imports(view)
        return features, stage


def restore_stage(features: FeatureSet, known: dict[str, Stage] | None = None) -> Stage:
    """The stage that made a stored feature set. No weights are needed until it has to run.

    `known` stages, by handle, are used again and added to, so that those that share an upstream make it once.
    """
    known = {} if known is None else known
    if features.handle in known:
        return known[features.handle]
    if features.recipe.extractor not in EXTRACTORS:
        raise InputError(
            f"{features.handle} was not made by one of `pipe`'s extractors, so `pipe` cannot add to it. "
            f"If {features.recipe.extractor} is your own, name its file with --plugin FILE."
        )
    kind = EXTRACTORS[features.recipe.extractor]
    extractor = kind.configure({name: value for name, value in features.options.items() if name not in kind.unsaved})
    upstreams = tuple(restore_stage(each, known) for each in features.upstreams if not each.imported)
    known[features.handle] = Stage(features, extractor, upstreams)
    return known[features.handle]


def is_of_unknown_origin(features: FeatureSet) -> bool:
    """Format 1 called all weights pretrained, so the extractors are asked as well as the recipes."""
    for each in features.lineage():
        if each.recipe.origin == "unknown":
            return True
        if each.recipe.weights and each.recipe.extractor in EXTRACTORS:
            extractor = restore_stage(dataclasses.replace(each, upstreams=())).extractor
            if origin_of(extractor, each.recipe.weights) == "unknown":
                return True
    return False


def with_weights(named: Mapping[str, FeatureSet], files: Sequence[Path], view: CacheView) -> dict[str, FeatureSet]:
    """Each file stands in for the weights that have its checksum. One that fits none is an error."""
    unused = list(files)

    def moved(features: FeatureSet) -> FeatureSet:
        features = dataclasses.replace(features, upstreams=tuple(map(moved, features.upstreams)))
        if not features.recipe.weights:
            return features
        for file in files:
            maker = restore_stage(features).extractor
            with suppress(InputError):  # a folder for a file, or the other way round
                maker = maker.with_weights(file.absolute())
                if _checksum(maker, view.cache) == features.recipe.weights:
                    unused[:] = [each for each in unused if each != file]
                    return dataclasses.replace(features, command=maker.command(features.name), options=maker.options())
        return features

    named = {role: moved(features) for role, features in named.items()}
    if unused:
        recipes = [recipe for features in named.values() for recipe in features.recipe.lineage() if recipe.weights]
        wanted = ", ".join(f"{recipe.extractor} {str(recipe.weights)[:12]}" for recipe in recipes) or "none"
        problem = "has another checksum than the run's weights" if unused[0].exists() else "does not exist"
        raise InputError(f"--weights {unused[0]} {problem}. The run's features were made with: {wanted}.")
    return named


def _reads_an_earlier_import(features: FeatureSet, view: CacheView) -> bool:
    made = [each for each in features.lineage() if not each.imported]
    return any(each.recipe.settings.get("imported", "") != _digest_of_imports(each, view) for each in made)


def _digest_of_imports(features: FeatureSet, view: CacheView) -> str:
    """Of those that it reads. Their own recipes pin no content."""
    return " ".join(view.imports.digest(each) for each in features.upstreams if each.imported)


def _was_made_for(features: FeatureSet, wanted: Upstream) -> bool:
    """What an earlier command made on the side, for its own options, is not the user's choice for this one."""
    is_chosen = features.requested and features.recipe.extractor == wanted.default.kind
    return is_chosen and _serves(restore_stage(features).extractor, wanted)


def _serves(maker: Extractor, wanted: Upstream) -> bool:
    if type(maker) is not type(wanted.default):
        return False
    if any(getattr(maker, name) != value for name, value in wanted.exact.items()):
        return False
    return not wanted.placed_as or dataclasses.replace(maker, **wanted.placed_as).sampling() == maker.sampling()


def _recipe(stage: Stage, view: CacheView) -> Recipe:
    """As it would be today, whatever recipe the stage has."""
    extractor = stage.extractor
    reads = stage.features.upstreams
    settings = {**extractor.settings(), "decoder": DECODER_VERSION}
    if not stage.reads_entries and not stage.in_step_with:
        settings |= extractor.sampling().settings()
    if imported := _digest_of_imports(stage.features, view):
        settings["imported"] = imported
    if extractor.is_plugin():  # its author may forget to declare an option, or to raise its version
        options = extractor.options()
        if extractor.weight_files():  # their checksum stands for their path
            options.pop("weights", None)
            settings.pop("weights", None)
        settings = {**options, **settings, "code": code_key(type(extractor))}
    inputs: dict[str, Recipe] = {}
    for place, read in enumerate(reads, 1):
        kind = read.recipe.extractor
        inputs[f"{kind} {place}" if kind in inputs else kind] = read.recipe
    checksum = _checksum(extractor, view.cache)
    return Recipe(extractor.kind, extractor.version, settings, checksum, inputs, origin_of(extractor, checksum))


def _checksum(extractor: Extractor, cache: Cache) -> str | None:
    digests = [cache.digests.of_weights(path) for path in extractor.weight_files()]
    return key_of(digests) if len(digests) > 1 else next(iter(digests), None)
