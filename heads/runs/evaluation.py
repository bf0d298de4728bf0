"""A finished run's outcomes on a manifest's val and test videos."""

from cache.view import CacheView
from data_manifests import InputError
from heads.data import partition
from heads.data.examples import Example
from heads.data.inputs import Inputs, identities, warn_of_origins
from heads.data.twins import sketch_of
from heads.results.outcomes import Outcome
from heads.runs import leaks
from heads.runs.model import Model
from pipeline.copies.fingerprinting import take_missing_fingerprints


def outcomes_on(view: CacheView, model: Model, extract: bool, keep_outliers: bool = False) -> list[Outcome]:
    examples = held_out_examples(view, model, extract, keep_outliers)
    return model.outcomes(view, examples, model.outputs(examples))


def held_out_examples(view: CacheView, model: Model, extract: bool, keep_outliers: bool = False) -> list[Example]:
    description, task = model.description, model.task
    trained_splits = model.settings.train_on.split("+")
    if description.fold:  # the folds were cut from both
        trained_splits.append("val")
    usable = partition.usable_rows(view.manifest.with_target(task.column, description.target), task.column)
    if not (keep_outliers or description.keeps_outliers):
        task.refuse_outliers(usable)
    leaks.refuse_changed_imports(description, view)
    rows = [row for row in usable if row.split not in trained_splits]
    sources = identities(view, rows, model.features["backbone"])
    rows = leaks.held_out_rows(description, view, rows, sources)
    if not rows:
        raise InputError(f"{view.manifest.path} has no val or test rows with a {task.column} to evaluate.")
    truths = task.truths_of(view.manifest, rows)

    take_missing_fingerprints(view, usable)
    kinship = leaks.kinship_with(description, view, rows, sources)
    leaks.refuse_seen_by_run(description, rows, sources, kinship)
    if model.guide:
        leaks.refuse_seen_by_guide(model.guide.description, view, [rows], sources)
    warn_of_origins(Inputs(view, rows, model.needs, extract, str(model.device)).gather(model.features))
    loaded = model.load_rows(view, rows, extract)

    sketches = {sources[id]: sketch_of(each.example.inputs["mean"]) for id, each in loaded.items()}
    if model.sketches is not None:
        sketches |= zip((row.source for row in description.rows), model.sketches, strict=True)
    if kinship.add_twins(list(sketches.items()), model.features["backbone"].imported):
        leaks.refuse_seen_by_run(description, rows, sources, kinship)

    # Rows may also be related through some of the run's, as they were when it was trained.
    others = [row for row in description.rows if row.id not in loaded]
    units = kinship.units([*rows, *others], sources | {row.id: row.source for row in others})
    return model.examples(rows, loaded, truths, units)
