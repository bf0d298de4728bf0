"""Backbones such as `a+b`."""

import numpy as np
import pytest

from heads.data.joining import averaged_onto
from tests.runs import saved
from tests.support import succeed, write_manifest


@pytest.fixture
def few_and_many():
    """Four features tell the score and the label. A thousand more tell nothing."""
    rng = np.random.default_rng(0)
    truths = rng.normal(size=90)
    rows = [f"v{n},{truth:.3f},{truth > 0},{'train' if n < 50 else 'test'}" for n, truth in enumerate(truths)]
    write_manifest("manifest.csv", "id,score,label,split", *rows)
    np.savez("many.npz", **{f"v{n}": rng.normal(size=(3, 1000)) for n in range(90)})
    np.savez("few.npz", **{f"v{n}": 0.01 * rng.normal(truth, 0.5, (3, 4)) for n, truth in enumerate(truths)})
    for name in ("many", "few"):
        succeed(f"pipe import {name} {name}.npz --fps 1")


@pytest.mark.parametrize("backbone", ["many+few", "few+many"])
@pytest.mark.parametrize(
    ("head", "metric", "least"),
    [("ridge", "spearman", 0.95), ("pool", "mca", 85), ("usdl --set linear_start=false --epochs 30", "spearman", 0.8)],
)
def test_a_few_features_are_not_drowned_by_a_thousand(few_and_many, backbone, head, metric, least):
    succeed(f"heads train {head} --backbone {backbone} --out run")
    metrics = saved("run", "metrics")
    assert min(metrics["test"][metric], metrics["baseline"][metric]) > least


def test_a_denser_set_is_averaged_so_that_none_of_its_steps_is_lost():
    dense = {"features": np.arange(8.0)[:, None], "times": np.add.outer(np.arange(8.0), [0, 1])}
    joined = averaged_onto(dense, np.array([[0, 1.0], [7, 8], [20, 21]]))
    assert joined["features"].ravel().tolist() == [1.5, 5.5, 7]
