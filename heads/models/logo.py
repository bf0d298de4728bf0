"""The LOGO paper's sizes (Zhang et al., 2023), and where our runs depart from its recipe."""

from collections.abc import Mapping

from cache.recipe import Recipe
from cache.store import FeatureSet
from heads.models.base import Departure, Undoable
from heads.models.goat import LOGO_CLIPS

SIZES = {"width": 1024, "graphs": 16, "relation_width": 256, "layers": 4, "heads": 8}
PLAIN = SIZES | {"batch_size": 1, "optimiser": "adam", "dropout": 0.0, "standardise": False}
SCORE = PLAIN | {"epochs": 200, "precision": "fast", "linear_start": False, "scale_scores": False}

SELECTION = "the epoch is chosen on val, or is the last; the paper reports its best test epoch"
BFLOAT16 = Undoable("training uses bfloat16 where the hardware gains from it", "precision", "exact")
GUIDES = {
    "group": [
        "the actors' embedding is trained here; the authors' was never released",
        "actors are the most confident boxes, not DINO's first eight, and empty slots are masked",
    ],
    "formation": ["the formation detector is our design; the authors' was never released"],
    "segmentation": ["the guide is one of our segmenters' last features; the paper's are Bridge-Prompt's"],
}


def is_swin(features: Mapping[str, FeatureSet]) -> bool:
    backbone = features["backbone"]
    return "swin" in (backbone.name.lower() if backbone.imported else backbone.recipe.extractor)


def score_departures(guide: str, features: Mapping[str, FeatureSet]) -> list[Departure]:
    departures: list[Departure] = [SELECTION, BFLOAT16]
    if not features["backbone"].imported:
        departures.append("how the paper's clip features were made is not published, so these are not the same")
        if is_swin(features):
            departures.append("the paper's Swin features are 1536 wide, from a model that was never released")
    for role, each in features.items():
        if role in ("backbone", "actors") and not each.imported and not any(map(_is_on_grid, each.recipe.lineage())):
            departures.append(
                f"{each.name} is not on the paper's grid of {LOGO_CLIPS} clips (extract with --preset logo)"
            )
    if guide != "none":
        departures.append(
            Undoable("the fusion uses LayerNorm; the authors normalise over clip positions", "norm", "clips")
        )
    if "actors" in features and features["actors"].options.get("people", "confident") != "confident":
        departures.append("actors are chosen from tracks, and seen close up (extract with --people confident)")
    if "actors" in features and not (features["actors"].imported or features["actors"].options.get("crops")):
        departures.append("each actor's 5x5 crop is averaged (extract with --crops)")
    return [*departures, *GUIDES.get(guide, [])]


def _is_on_grid(recipe: Recipe) -> bool:
    return recipe.settings.get("clips") == LOGO_CLIPS and "stretched" in recipe.settings.get("sampling", "")
