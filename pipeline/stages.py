"""From the extractors that a user asks for to stages: each with its recipe, and the stage that it reads."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass

from cache.recipe import Recipe, key_of
from cache.store import Cache, FeatureSet, check_name
from cache.view import CacheView
from data_manifests import InputError
from pipeline.extractors import EXTRACTORS, Extractor
from pipeline.extractors.base import Upstream
from pipeline.sampling import Sampling
from pipeline.video import DECODER_VERSION


@dataclass(frozen=True, eq=False)
class Stage:
    features: FeatureSet
    extractor: Extractor
    upstream: "Stage | None" = None

    @property
    def sampling(self) -> Sampling:
        return self.upstream.sampling if self.upstream else self.extractor.sampling()

    def check_current(self, cache: Cache) -> None:
        """Refuse to add entries to a recipe with other weights, or other code, than made it."""
        now, then = _recipe(self.extractor, self.upstream, cache), self.features.recipe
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
        upstream = None
        if wanted := extractor.upstream():
            handle = getattr(extractor, wanted.option)
            upstream = stages.get(handle) or _find_upstream(handle, wanted, view)
            if not _serves(upstream.extractor, wanted):
                raise InputError(
                    f"{name} cannot read {upstream.features.handle}: it needs {wanted.default.kind} "
                    f"made as by `{wanted.default.command(wanted.default.kind)}`, not by `{upstream.features.command}`."
                )
            extractor = dataclasses.replace(extractor, **{wanted.option: upstream.features.handle})  # type: ignore[arg-type]
        stages[name] = _new_stage(name, extractor, upstream, view.cache)
    return [stages[name] for name in extractors]


def restore_stage(features: FeatureSet) -> Stage:
    """The stage that made a stored feature set. No weights are needed until it has to run."""
    if features.recipe.extractor not in EXTRACTORS:
        raise InputError(f"{features.handle} was not made by one of `pipe`'s extractors, so `pipe` cannot add to it.")
    extractor = EXTRACTORS[features.recipe.extractor].configure(features.options)
    return Stage(features, extractor, restore_stage(features.upstream) if features.upstream else None)


def _find_upstream(handle: str, wanted: Upstream, view: CacheView) -> Stage:
    cache, keys = view.cache, view.sources.keys()
    found = cache.candidates(handle, keys)
    if handle == wanted.default.kind:
        # What an earlier command made on the side, for its own options, is not the user's choice for this one.
        chosen = [each for each in found if each.requested and each.recipe.extractor == wanted.default.kind]
        found = [each for each in chosen if _serves(restore_stage(each).extractor, wanted)]
        if not found:
            return _new_stage(handle, wanted.default, None, cache, requested=False)
    if not found:
        command = view.command(wanted.default.command(handle.partition("@")[0]))
        raise InputError(f"{view.not_found(handle)} Make them with:\n  {command}")
    return restore_stage(cache.only(found, keys))


def _serves(maker: Extractor, wanted: Upstream) -> bool:
    if type(maker) is not type(wanted.default):
        return False
    return dataclasses.replace(maker, **wanted.required).sampling() == maker.sampling()


def _new_stage(name: str, extractor: Extractor, upstream: Stage | None, cache: Cache, requested: bool = True) -> Stage:
    recipe = _recipe(extractor, upstream, cache)
    options, read = dataclasses.asdict(extractor), upstream.features if upstream else None
    features = FeatureSet(name, recipe, extractor.command(name), options, requested, read)
    return Stage(features, extractor, upstream)


def _recipe(extractor: Extractor, upstream: Stage | None, cache: Cache) -> Recipe:
    settings = {**extractor.settings(), "decoder": DECODER_VERSION}
    if upstream is None:
        settings |= extractor.sampling().settings()
    digests = [cache.digests.of_weights(path) for path in extractor.weight_files()]
    weights = key_of(digests) if len(digests) > 1 else next(iter(digests), None)
    inputs = {upstream.extractor.kind: upstream.features.recipe} if upstream else {}
    return Recipe(extractor.kind, extractor.version, settings, weights, inputs)
