"""Which feature sets, and which of the group's measures, the linear baseline's answers rest on."""

from typing import Any

import numpy as np
import torch

from heads.data.roles import backbone_roles
from heads.models.base import sets_of
from heads.reporting.material import ReportMaterial
from heads.runs import Run
from pipeline.people.measure_names import MEASURES
from pipeline.sampling import middles

INPUT_OF_BASELINE = {"score": "mean", "label": "spans", "segments": "rows"}
MOST_VECTORS, MOST_OF_A_VIDEO = 2000, 50
SHOWN = 8
LEAST_SHARE = 0.02


def context(run: Run, material: ReportMaterial) -> dict[str, Any] | None:
    """A part's share is its covariance with the whole answer, over the answer's variance. Shares add up to one."""
    model = material.model
    if run.members and any(each.recipe.extractor == "group" for each in run.description.features.values()):
        material.left_out["Each run's own report says which measures its answers rest on."] = None
    if not model or len(material.examples) < 2 or run.task.column not in INPUT_OF_BASELINE:
        return None
    backbones = [model.features[role] for role in backbone_roles(model.features)]
    if len(backbones) == 1 and backbones[0].recipe.extractor != "group":
        return None
    if not run.baseline_has_learnt:
        material.left_out["No shares of the features are shown, because the baseline is no better than chance."] = None
        return None

    name = INPUT_OF_BASELINE[run.task.column]
    examples = [material.examples[place] for place in np.unique(middles(len(material.examples), MOST_VECTORS))]
    vectors = [np.atleast_2d(each.inputs[name]) for each in examples]
    inputs = np.concatenate([each[:: 1 + len(each) // MOST_OF_A_VIDEO] for each in vectors], dtype=np.float32)
    linear: Any = getattr(model.baseline, "within", None) or model.baseline
    features = linear.linear.standardise(torch.from_numpy(inputs).to(model.device)).cpu().numpy()
    features -= features.mean(axis=0)
    weight = linear.linear.weight.cpu().numpy()  # (outputs, width)
    answers = features @ weight.T
    covariances = answers.T @ features
    shares = (covariances * weight).sum(axis=0) / max(float(np.square(answers).sum()), 1e-30)

    sets = sets_of(examples, name)
    measures: list[dict[str, Any]] = []
    for number, backbone in enumerate(backbones):
        if backbone.recipe.extractor == "group":
            own = shares[sets == number].reshape(-1, len(MEASURES)).sum(axis=0)  # over spans of time
            raises = covariances[0, sets == number] > 0
            measures += [
                {"name": each, "meaning": meaning, "share": float(share), "raises": bool(is_raising)}
                for (each, meaning), share, is_raising in zip(MEASURES.items(), own, raises, strict=False)
            ]
    measures.sort(key=lambda each: -each["share"])
    return {
        "sets": [(backbone.name, float(shares[sets == number].sum())) for number, backbone in enumerate(backbones)],
        "measures": [each for each in measures[:SHOWN] if each["share"] >= LEAST_SHARE],
        "has_direction": run.task.column == "score",
    }
