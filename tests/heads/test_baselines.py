"""The linear heads know all that the others do, and are calibrated on what they did not see."""

import json

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, precision_score

from tests.imported import import_rows, splits
from tests.runs import predictions, saved, store
from tests.support import refuse, succeed


def test_knowing_the_category_does_not_beat_the_baseline():
    rng, categories = np.random.default_rng(0), np.arange(120) % 3
    scores = (rng.uniform(4, 9, 120) * 10.0**categories).round(1)
    import_rows(rng.normal(size=(120, 2, 16)), {"score": scores, "category": categories, "split": splits(60, 15, 45)})
    output = succeed("heads train core --backbone own --epochs 5 --out run").stdout
    assert saved("run", "metrics")["baseline"]["spearman"] > 0.8
    assert "core beats" not in output and "its category's mean score. Do not rely on core" in output


def test_ridge_learns_each_categorys_scale_and_does_without_an_unknown_category():
    rng, categories, quality = np.random.default_rng(0), np.arange(90) % 2, np.random.default_rng(1).uniform(4, 9, 90)
    features = np.column_stack([quality, categories, np.zeros((90, 6))]) + rng.normal(0, 0.1, (90, 8))
    import_rows(features, {"score": (quality * 10.0**categories).round(2), "category": categories})
    succeed("heads train ridge --backbone own --out run")
    assert min(saved("run", "metrics")["test"]["spearman_by_category"].values()) > 0.9
    np.save("new.npy", [[7, 1, 0, 0, 0, 0, 0, 0]])
    for option, error in [("--category 1", 2), ("", 12)]:
        (answer,) = json.loads(succeed(f"heads predict run --features new.npy --json {option}").stdout)
        assert answer["score"] == pytest.approx(70, abs=error)


def test_the_penalty_is_not_fooled_by_videos_of_one_group():
    rng, groups = np.random.default_rng(0), np.arange(100) // 5
    features = rng.normal(size=(20, 16))[groups] + rng.normal(0, 0.5, (100, 16))
    import_rows(features, {"score": rng.normal(50, 10, 20).round(1)[groups], "group": groups + 1})
    succeed("heads train ridge --backbone own --folds 5 --out run")
    said, true = (np.std([float(row[column]) for row in predictions("run")]) for column in ("prediction", "truth"))
    assert said < 0.4 * true


def test_a_rare_class_is_found_and_has_its_precision():
    rng, is_rare = np.random.default_rng(0), np.arange(1000) % 33 == 0
    features = rng.normal(size=(1000, 200)) + 0.4 * is_rare[:, None]
    labels = np.where(is_rare, "goal", np.where(np.arange(1000) % 2, "pass", "run"))
    import_rows(features, {"label": labels, "split": splits(600, 0, 400)})
    assert "precision %" in succeed("heads train pool --backbone own --out run").stdout
    goal, outcomes = saved("run", "metrics")["test"]["per_class"]["goal"], saved("run", "outcomes")
    assert min(goal["recall"], goal["precision"]) > 70
    rows = [row for row in predictions("run") if row["split"] == "test"]
    assert goal["precision"] == pytest.approx(
        100 * precision_score(is_rare[600:], [row["prediction"] == "goal" for row in rows])
    )
    probabilities = [each["answer"]["probabilities"] for each in outcomes]
    assert goal["average_precision"] == pytest.approx(
        100 * average_precision_score(is_rare[600:], [each["goal"] for each in probabilities])
    )
    assert [float(row["probability"]) for row in rows] == [max(each.values()) for each in probabilities]
    assert max(each["pass"] for each in probabilities) < 0.75  # nothing tells it from `run`


def test_a_runs_gain_over_the_baseline_is_what_compare_finds(scenes):
    for head in ("usdl --epochs 2", "ridge"):
        output = succeed(f"heads train {head} --backbone grid --folds 3 --out {head.split()[0]}").stdout
        assert "held-out folds" in output and " test " not in output
    assert output.count("held-out folds  18") == 2 and "linear baseline" not in output  # ridge, and the mean score
    (difference,) = (
        each
        for each in json.loads(succeed("heads compare usdl ridge --json").stdout)
        if each["minus"] and each["metric"] == "spearman"
    )
    assert saved("usdl", "metrics")["baseline"] == saved("ridge", "metrics")["baseline"]
    assert difference["value"] == saved("usdl", "metrics")["test"]["spearman_gain"]


def test_ridge_takes_maps_and_refuses_options_that_would_do_nothing(scenes):
    store("cells", lambda number, rng: {"maps": rng.normal(size=(3, 5, 2, 2)).astype(np.float16)})
    succeed("heads train ridge --backbone cells")
    refuse("heads train usdl --backbone resnet18", "wrong kind", "pipe extract-i3d")
    refuse("heads train ridge --backbone grid --epochs 5", "epochs would do nothing")
    refuse("heads train pool --backbone grid --lr 0.1", "lr would do nothing")
