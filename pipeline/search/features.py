"""Which cached features a search reads."""

import logging

from cache.store import FeatureSet
from cache.view import CacheView
from data_manifests import InputError
from pipeline import extraction
from pipeline.extractors import Clips
from pipeline.stages import restore_stage

log = logging.getLogger("groupact")
NAME = "search"
EXTRACTOR = Clips(model="hf:google/siglip2-base-patch16-224", fps=1, window=1, hop=1, pooled_frames=1)
WITH_WORDS = ("xclip", "clip", "siglip")  # in the name of a model that has a text side
FOR_EXAMPLES = ("i3d", "swin")


def find_features(
    view: CacheView, backbone: str | None, needs_words: bool, extract: bool, device: str | None
) -> tuple[FeatureSet, dict[str, str]]:
    """Also the failures of any extraction, by id."""
    features = view.require(backbone) if backbone else _default(view, needs_words)
    if not features and not extract:
        command = view.command(EXTRACTOR.command(NAME))
        raise InputError(f"The cache has no features to search. Add --extract, or first run:\n  {command}")
    if not features:
        summary = extraction.extract(view, {NAME: EXTRACTOR}, device=device)
        return summary.stages[0].stage.features, summary.failures
    if needs_words and not _is_from_transformers(features):
        raise InputError(f"{features.name} knows no words. Leave out --backbone, or search it with --like ID@TIME.")
    log.info(f"Searching {features.handle}")
    if extract and not features.imported and view.missing(features, view.manifest.rows):
        extraction.require_videos(view)
        return features, extraction.run_stages(view, [restore_stage(features)], device=device).failures
    return features, {}


def _default(view: CacheView, needs_words: bool) -> FeatureSet | None:
    for name in (NAME,) if needs_words else (*FOR_EXAMPLES, NAME):
        if found := view.find(name):
            return found
    held = view.held_sets()
    if needs_words:
        held = [each for each in held if _is_from_transformers(each) and _has_words(each)]
    if len(held) > 1:
        raise InputError(f"Say which features to search, with --backbone: {', '.join(each.handle for each in held)}.")
    return held[0] if held else None


def _is_from_transformers(features: FeatureSet) -> bool:
    return features.recipe.extractor == Clips.kind and str(features.options.get("model")).startswith("hf:")


def _has_words(features: FeatureSet) -> bool:
    return any(part in features.options["model"].lower() for part in WITH_WORDS)
