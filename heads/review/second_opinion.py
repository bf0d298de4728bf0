"""The kernel head on a run's backbone, fitted to every row that has a target today."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

from cache.view import CacheView
from data_manifests import InputError, Row
from data_manifests.errors import count
from heads.data.examples import Example
from heads.data.inputs import Inputs, identities
from heads.data.kinship import Kinship
from heads.data.loading import widths_of, widths_of_sets
from heads.data.roles import backbone_roles
from heads.data.twins import sketch_of
from heads.data.used_rows import UsedRow
from heads.models import HEADS
from heads.runs.description import Description
from heads.runs.familiarity import Familiarity
from heads.runs.loading import RowLoader
from heads.runs.model import Model
from pipeline.copies.fingerprinting import take_missing_fingerprints
from pipeline.hardware.devices import pick_device

log = logging.getLogger("groupact")


@dataclass(frozen=True)
class SecondOpinion:
    model: Model  # its head has left-out predictions for `labelled`
    rows: dict[str, Row]  # by id
    labelled: list[Example]
    unlabelled: list[Example]
    copies: list[tuple[Row, Row]]

    @classmethod
    def of(cls, run: Description, view: CacheView, extract: bool, device: str | None) -> "SecondOpinion":
        if (network := f"kernel/{run.task}") not in HEADS:
            raise InputError(f"There is no review of {run.task}. The run's report shows its worst frames.")
        head_type = HEADS[network]
        task = head_type.task_type
        features = {role: run.features[role] for role in backbone_roles(run.features)}
        rows = _with_features(run, view, extract)
        labelled = [replace(row, split="train") for row in rows if getattr(row, task.column) is not None]
        rows = labelled + [replace(row, split=None) for row in rows if getattr(row, task.column) is None]
        if len(labelled) < 2 and not task.answers_each_step:
            raise InputError(f"{view.manifest.path} has too few rows with a {run.target} to review.")
        truths = task.truths_of(view.manifest, labelled)

        options = head_type.defaults_for(features, len(rows))
        if task.column == "segments":
            options["background"] = run.options["background"]
        settings = head_type.settings_type(**options)
        inputs = Inputs(view, rows, head_type.needs(settings).joining(features), extract, device)
        loaded = RowLoader(head_type, settings, inputs, inputs.gather(features), None).load()

        sources = identities(view, rows, features["backbone"])
        take_missing_fingerprints(view, rows)
        kinship = Kinship.of([sources[row.id] for row in rows], [view.cache.fingerprints])
        sketches = [(sources[id], sketch_of(each.example.inputs["mean"])) for id, each in loaded.items()]
        kinship.add_twins(sketches, features["backbone"].imported)

        first = loaded[rows[0].id].example
        widths = widths_of(each.example for each in loaded.values())
        widths |= widths_of_sets(first)
        used = [UsedRow.of(row, task.remembered(truths[row.id]), sources[row.id]) for row in labelled]
        own = replace(run, network=network, options=asdict(settings), features=features, rows=used, widths=widths)
        model = Model(own, pick_device("cpu"))
        examples = model.examples(rows, loaded, truths, kinship.units(rows, sources))
        train = examples[: len(labelled)]
        model.head.prepare(train)
        model.familiarity = Familiarity.of(train, task.answers_each_step)
        by_id = {row.id: row for row in rows}
        return cls(model, by_id, train, examples[len(labelled) :], kinship.copies(rows, sources))


def _with_features(run: Description, view: CacheView, extract: bool) -> Sequence[Row]:
    """An unlabelled row that was never extracted is passed over."""
    rows = view.manifest.with_target(run.task, run.target).rows
    unlabelled = [row for row in rows if getattr(row, run.task) is None]
    passed = set()
    for features in (run.features[role] for role in backbone_roles(run.features)):
        if features.imported or not extract:
            passed |= {row.id for row in view.missing(features, unlabelled)}
    if passed:
        log.warning(f"Passing over {count(len(passed), 'unlabelled row')} without features. --extract makes those.")
    return [row for row in rows if row.id not in passed]
