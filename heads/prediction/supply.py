"""Getting a run's features for new videos: by extraction, or from the files that the user gives."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from cache.store import NAME, FeatureSet
from cache.view import CacheView
from data_manifests import InputError, Row
from heads.runs.model import Model
from pipeline.extraction import run_stages
from pipeline.stages import Stage, restore_stage


def split_name(given: str) -> tuple[str | None, Path]:
    """`NAME=FILE`, or only `FILE`."""
    name, equals, path = given.partition("=")
    return (name, Path(path)) if equals and NAME.fullmatch(name) and not Path(given).exists() else (None, Path(given))


def import_given(view: CacheView, features: Mapping[str, FeatureSet], given: Sequence[str]) -> dict[str, str]:
    """Read each file with the options of the import that the run was trained on. Returns the failures by id."""
    wanted = {each.name: each for read in features.values() for each in read.lineage() if each.imported}
    if not given and (view.manifest.is_file or not wanted):
        return {}
    if not wanted:
        raise InputError("--features is for a run that was trained on imported features. This one reads videos.")
    files = {name or next(iter(wanted)): path for name, path in map(split_name, given)}
    if files.keys() != wanted.keys() or len(files) < len(given):
        flags = " ".join(f"--features {name}=FILE" for name in wanted) if len(wanted) > 1 else "--features FILE"
        raise InputError(
            f"This run was trained on imported features ({', '.join(wanted)}), which cannot be made here. "
            f"Make them in the same way, and give them with {flags}."
        )
    from pipeline.importing import import_features

    failures: dict[str, str] = {}
    for name, each in wanted.items():
        boxes = each.upstreams[0] if each.upstreams else None
        failures |= import_features(view, name, files[name], **each.options, boxes=boxes).failures
    return failures


def extract_missing(view: CacheView, model: Model, rows: Sequence[Row]) -> dict[str, str]:
    """Returns the failures by id. With nothing missing, no weights are looked for and nothing is written."""
    failures = dict[str, str]()
    stages = []
    known: dict[str, Stage] = {}
    for features in {each.handle: each for each in model.features_read.values()}.values():
        if (missing := view.missing(features, rows)) and features.imported:
            failures |= {row.id: f"{features.name} was not imported for it; give --features FILE" for row in missing}
        elif missing:
            stages.append(restore_stage(features, known))
    if stages:
        wanted = [row for row in rows if row.id not in failures]
        failures |= run_stages(view, stages, wanted, device=str(model.device)).failures
    return failures
