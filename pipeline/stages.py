"""From the extractors that a user asks for to stages: each with its recipe, and the stage that it reads."""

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
from pipeline.extractors.base import Upstream
from pipeline.extractors.code_keys import code_key
from pipeline.origins import origin_of
from pipeline.sampling import Sampling
from pipeline.video import DECODER_VERSION


@dataclass(frozen=True, eq=False)
class Stage:
    features: FeatureSet
    extractor: Extractor
    upstream: "Stage | None" = None

    @property
    def imported(self) -> FeatureSet | None:
        """What it reads, if that was imported. Its own frames then move to the nearest that the import has."""
        read = self.features.upstream
        return read if read and read.imported else None

    @cached_property
    def read_as_frames(self) -> str | None:
        """The array of its upstream that it is given in place of frames. That entry must be whole first."""
        return wanted.in_place_of_frames if (wanted := self.extractor.upstream()) else None

    @property
    def sampling(self) -> Sampling:
        return self.upstream.sampling if self.upstream and not self.read_as_frames else self.extractor.sampling()

    def staleness(self, cache: Cache) -> str | None:
        """Why its command would now make other features, as far as can be told without a download."""
        recipe, written = self.features.recipe, self.extractor.local_weights or ""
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
        now, then = _recipe(self.extractor, self.features.upstream, view), self.features.recipe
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
    """The stages for these named extractors, in the given order."""
    stages: dict[str, Stage] = {}
    for name, extractor in sorted(extractors.items(), key=lambda item: item[1].upstream() is not None):
        check_name(name)
        read, upstream = None, None
        if wanted := extractor.upstream():
            handle = getattr(extractor, wanted.option)
            source = stages.get(handle) or _find_upstream(handle, wanted, view)
            read, upstream = (source.features, source) if isinstance(source, Stage) else (source, None)
            if not _serves(upstream.extractor, wanted) if upstream else wanted.in_place_of_frames:
                raise InputError(
                    f"{name} cannot read {read.handle}: it needs {wanted.default.kind} "
                    f"made as by `{wanted.default.command(wanted.name)}`, not by `{read.command}`."
                )
            extractor = dataclasses.replace(extractor, **{wanted.option: read.handle})  # type: ignore[arg-type]
        stages[name] = Stage(_new_features(name, extractor, read, view), extractor, upstream)
    return [stages[name] for name in extractors]


def restore_stage(features: FeatureSet) -> Stage:
    """The stage that made a stored feature set. No weights are needed until it has to run."""
    if features.recipe.extractor not in EXTRACTORS:
        raise InputError(
            f"{features.handle} was not made by one of `pipe`'s extractors, so `pipe` cannot add to it. "
            f"If {features.recipe.extractor} is your own, name its file with --plugin FILE."
        )
    kind, read = EXTRACTORS[features.recipe.extractor], features.upstream
    extractor = kind.configure({name: value for name, value in features.options.items() if name not in kind.unsaved})
    return Stage(features, extractor, restore_stage(read) if read and not read.imported else None)


def is_of_unknown_origin(features: FeatureSet) -> bool:
    """Format 1 called all weights pretrained, so the extractor is asked as well as the recipe."""
    if any(recipe.origin == "unknown" for recipe in features.recipe.lineage()):
        return True
    if features.upstream and is_of_unknown_origin(features.upstream):
        return True
    if not features.recipe.weights or features.recipe.extractor not in EXTRACTORS:
        return False
    return origin_of(restore_stage(features).extractor, features.recipe.weights) == "unknown"


def with_weights(named: Mapping[str, FeatureSet], files: Sequence[Path], view: CacheView) -> dict[str, FeatureSet]:
    """Each file stands in for the weights that have its checksum. One that fits none is an error."""
    unused = list(files)

    def moved(features: FeatureSet) -> FeatureSet:
        features = dataclasses.replace(features, upstream=features.upstream and moved(features.upstream))
        for file in files if features.recipe.weights else ():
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


def _find_upstream(handle: str, wanted: Upstream, view: CacheView) -> Stage | FeatureSet:
    """The stage that makes what is wanted, or else an import."""
    found = view.cache.candidates(handle, view.keys_of)
    if handle == wanted.name:
        # What an earlier command made on the side, for its own options, is not the user's choice for this one.
        chosen = [each for each in found if each.requested and each.recipe.extractor == wanted.default.kind]
        found = [
            each
            for each in found
            if each.imported or (each in chosen and _serves(restore_stage(each).extractor, wanted))
        ]
        if not found:
            return Stage(_new_features(handle, wanted.default, None, view, requested=False), wanted.default)
    if not found:
        command = view.command(wanted.default.command(handle.partition("@")[0]))
        raise InputError(f"{view.not_found(handle)} Make them with:\n  {command}")
    features = view.cache.only(found, view.keys_of)
    return features if features.imported else restore_stage(features)


def _serves(maker: Extractor, wanted: Upstream) -> bool:
    if type(maker) is not type(wanted.default):
        return False
    has_options = all(getattr(maker, name) == value for name, value in wanted.exact.items())
    return has_options and dataclasses.replace(maker, **wanted.placed_as).sampling() == maker.sampling()


def _new_features(
    name: str, extractor: Extractor, read: FeatureSet | None, view: CacheView, requested: bool = True
) -> FeatureSet:
    recipe = _recipe(extractor, read, view)
    return FeatureSet(name, recipe, extractor.command(name), extractor.options(), requested, read)


def _recipe(extractor: Extractor, read: FeatureSet | None, view: CacheView) -> Recipe:
    settings = {**extractor.settings(), "decoder": DECODER_VERSION}
    if read is None or read.imported or ((wanted := extractor.upstream()) and wanted.in_place_of_frames):
        settings |= extractor.sampling().settings()
    if read and read.imported:  # an import's recipe does not pin its content
        settings["imported"] = view.imports.fingerprint(read)
    if extractor.is_plugin():  # its author may forget to declare an option, or to raise its version
        options = extractor.options()
        if extractor.weight_files():  # their checksum stands for their path
            options.pop("weights", None)
            settings.pop("weights", None)
        settings = {**options, **settings, "code": code_key(type(extractor))}
    inputs = {read.recipe.extractor: read.recipe} if read else {}
    checksum = _checksum(extractor, view.cache)
    return Recipe(extractor.kind, extractor.version, settings, checksum, inputs, origin_of(extractor, checksum))


def _checksum(extractor: Extractor, cache: Cache) -> str | None:
    digests = [cache.digests.of_weights(path) for path in extractor.weight_files()]
    return key_of(digests) if len(digests) > 1 else next(iter(digests), None)
