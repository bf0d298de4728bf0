"""Seeds, folds, `heads compare`, and the intervals behind them."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from benchmarks.coverage import SIMULATED, covered
from heads.training import single
from tests.runs import predictions, saved, weights
from tests.support import few_epochs, refuse, succeed


def edit_manifest(change, path="manifest.csv"):
    with Path("manifest.csv").open(encoding="utf-8") as file:
        rows = [change(row) for row in csv.DictReader(file)]
    with Path(path).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([rows[0].keys(), *(row.values() for row in rows)])


@pytest.mark.parametrize("task", SIMULATED)
@pytest.mark.parametrize(("groups", "size"), [(30, 1), (10, 5)])
def test_intervals_cover_the_true_value_about_95_times_in_100(task, groups, size):
    coverage = covered(task, groups, size, sets=250)
    assert all(0.89 <= share <= 0.99 for share in coverage.values()), coverage  # 250 sets add about 0.014 of noise


def test_seeds_give_the_single_runs_with_their_mean_and_spread_and_resume(scenes, monkeypatch):
    command, fit, fitted = "heads train usdl --backbone grid --epochs 2 --train-on train+val --seed 4", single.fit, []

    def stopping(*arguments):
        fitted.append(arguments[5])
        if fitted == [4, 5]:
            raise SystemExit(9)
        return fit(*arguments)

    monkeypatch.setattr(single, "fit", stopping)
    refuse(f"{command} --seeds 3", status=9)
    assert "+/-" in succeed(f"{command} --seeds 3").stdout
    assert fitted == [4, 5, 5, 6]
    run = Path("runs/usdl-grid-1")
    succeed(f"{command.replace('seed 4', 'seed 5')} --out alone")
    assert weights("alone") == weights(run / "seed-5")
    errors, test = (
        [saved(run / f"seed-{seed}", "metrics")["test"]["mae"] for seed in (4, 5, 6)],
        saved(run, "metrics")["test"],
    )
    assert (test["mae"], test["mae_std"]) == pytest.approx((np.mean(errors), np.std(errors, ddof=1)), abs=1e-6)
    assert json.loads(succeed(f"heads eval {run}").stdout)["test"] == test
    assert "seed-4" in succeed(f"heads predict {run} videos/0.mp4").stderr


@pytest.mark.parametrize("head", ["ridge", "pool", "mstcn"])
def test_folds_test_each_group_once_and_leave_the_test_split_alone(scenes, head):
    succeed(f"heads train {head} --backbone grid --folds 3 {few_epochs(head)} --out run")
    folds = [saved(f"run/fold-{fold}", "settings")["rows"] for fold in (1, 2, 3)]
    outside_test = sorted(f"videos/{number}" for number in range(18))
    assert sorted(row["id"] for rows in folds for row in rows if row["split"] == "test") == outside_test
    assert sorted({row["id"] for row in predictions("run")}) == outside_test
    for rows in folds:
        assert sorted(row["id"] for row in rows) == outside_test
        assert len({(row["group"], row["split"]) for row in rows}) == 6
        assert sum(row["split"] == "train" for row in rows) == 12  # the same for every head
    refuse(f"heads train {head} --backbone grid --folds 7", "There are 6")
    assert json.loads(succeed("heads eval run").stdout)["test"]["videos"] == 9


def test_a_small_set_without_splits_is_pointed_to_folds(scenes):
    edit_manifest(lambda row: row | {"split": ""})
    assert "--folds 5" in succeed("heads train ridge --backbone grid").stderr
    succeed("heads train ridge --backbone grid --folds 5 --out run")
    assert saved("run", "metrics")["test"]["videos"] == 27
    assert json.loads(succeed("heads eval run").stdout) == saved("run", "metrics")


def test_compare_tells_a_real_difference_from_noise_in_every_format(scenes):
    edit_manifest(lambda row: row | {"split": "", "group": ""})
    succeed("pipe export grid --out arrays")
    for number, file in enumerate(Path("arrays").rglob("*.npy")):
        np.save(file, np.random.default_rng(number).normal(size=(3, 4)))
    succeed("pipe import noise arrays")
    succeed("heads train pool --backbone grid --folds 3 --out good")
    succeed("heads train pool --backbone grid --folds 3 --set spans=1 --out '=also_good&'")
    succeed("heads train pool --backbone noise --folds 3 --out bad")
    command = "heads compare good '=also_good&' bad"
    table = succeed(f"{command} --per-class").stdout
    assert "good beats bad in MCA." in table
    assert "good and =also_good&: the difference in MCA is within noise." in table
    assert Image.open("per-class.png").width > 500

    rows = list(csv.DictReader(io.StringIO(succeed(f"{command} --format csv").stdout)))
    pairs = {(row["run"], row["minus"]): row for row in rows if row["metric"] == "mca"}
    gap = saved("good", "metrics")["test"]["mca"] - saved("bad", "metrics")["test"]["mca"]
    assert float(pairs["good", "bad"]["value"]) == pytest.approx(gap)
    assert (pairs["good", "bad"]["within_noise"], pairs["good", "'=also_good&"]["within_noise"]) == ("False", "True")
    assert r"| =also\_good\& |" in succeed(f"{command} --format markdown").stdout
    succeed(f"{command} --out table.tex")
    assert r"=also\_good\& & " in Path("table.tex").read_text()


def test_compare_refuses_other_test_sets(scenes):
    succeed("heads train ridge --backbone grid --out first")
    changes = {
        "such as 'videos/26'": lambda row: (
            row | {"split": "train"} if row["group"] == "g8" and "26" in row["video"] else row
        ),
        "the target of": lambda row: row | {"score": float(row["score"]) + 1},
        "the footage of": lambda row: row | {"end": 1},
    }
    for number, (phrase, change) in enumerate(changes.items()):
        edit_manifest(change, "changed.csv")
        succeed(f"heads train ridge --backbone grid --manifest changed.csv --extract --out run{number}")
        refuse(f"heads compare first run{number}", "cannot be compared", phrase)
    succeed("heads train pool --backbone grid --out labels")
    refuse("heads compare first labels", "`label`")
    refuse("heads compare first --per-class", "for label heads")
