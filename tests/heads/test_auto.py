"""`kernel`, `auto`, `--try`, the trust in a network, and a predicted score's interval."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from heads.models import kernel
from heads.results.margins import margin_for, margins_of
from heads.training import loop
from heads.training.steps import Stepper
from tests.imported import import_rows, splits
from tests.runs import predictions, saved, weights
from tests.support import refuse, succeed

VIDEOS, WIDTH = 80, 6
SPLITS = splits(50, 0, 30)
SCORES = np.random.default_rng(0).uniform(1, 3, VIDEOS).round(3)
AUTO = "heads train auto --backbone own --set members=kernel+ridge+gdlt --set network_epochs=3 --set inner_folds=2"


def noise(rows=24, seed=1):
    return np.random.default_rng(seed).normal(size=(VIDEOS, rows, WIDTH))


def centred(videos):
    return [each - each.mean(axis=0) + 0.1 * shift for each, shift in zip(videos, noise(1, seed=2), strict=True)]


CAUSES = {  # that a video's mean hides
    "length": lambda: [each[: int(20 * score)] for each, score in zip(noise(60), SCORES, strict=True)],
    "spread": lambda: noise() * SCORES[:, None, None],
    "order": lambda: noise() + SCORES[:, None, None] * np.linspace(-1, 1, 24)[:, None],
}


@pytest.mark.parametrize("cause", CAUSES)
def test_the_kernel_head_finds_what_the_mean_hides(cause):
    import_rows(centred(CAUSES[cause]()), {"score": SCORES, "split": SPLITS}, options="--fps 2")
    assert "kernel beats the linear baseline" in succeed("heads train kernel --backbone own --out run").stdout
    assert saved("run", "metrics")["test"]["spearman"] > 0.85


def test_videos_past_the_kernels_limit_are_still_predicted_and_give_honest_margins(monkeypatch):
    monkeypatch.setattr(kernel, "MOST_VIDEOS", 25)
    import_rows(centred(CAUSES["spread"]()), {"score": SCORES, "split": SPLITS})
    succeed("heads train kernel --backbone own --out run")
    test = saved("run", "metrics")["test"]
    assert test["spearman"] > 0.8
    assert test["mae"] < saved("run", "history")["margins"][""] < 4 * test["mae"]


@pytest.mark.parametrize("head", ["kernel", "auto", "usdl --epochs 8"])
def test_nothing_beats_the_baseline_on_noise(head):
    import_rows(noise(), {"score": SCORES, "split": SPLITS})
    assert "beats the linear baseline" not in succeed(f"heads train {head} --backbone own --out run").stdout
    assert not saved("run", "history")["trust"]


def test_auto_says_what_it_chose_resumes_moves_and_never_looks_at_test(monkeypatch):
    features = centred(CAUSES["order"]())
    import_rows(features, {"score": SCORES, "split": SPLITS})
    assert "auto chose kernel" in succeed(f"{AUTO} --out whole").stdout
    epoch, epochs = Stepper.epoch, []

    def dies_in_the_second_network(*arguments):
        epochs.append(None)
        if len(epochs) == 5:
            raise OSError("power cut")
        return epoch(*arguments)

    monkeypatch.setattr(loop, "CHECKPOINT_SHARE", np.inf)
    monkeypatch.setattr(Stepper, "epoch", dies_in_the_second_network)
    refuse(f"{AUTO} --out resumed", "power cut")
    succeed(f"{AUTO} --out resumed")
    assert len(epochs) == 7 and weights("resumed") == weights("whole")

    import_rows(features, {"score": [*SCORES[:50], *SCORES[:30]], "split": SPLITS})
    succeed(f"{AUTO} --out other")
    assert weights("other") == weights("whole")

    shutil.move("whole", "moved")
    np.save("new.npy", features[-1])
    (answer,) = json.loads(succeed("heads predict moved --features new.npy --json").stdout)
    assert answer["score"] == float(predictions("moved")[-1]["prediction"])
    assert answer["interval"][0] < SCORES[-1] < answer["interval"][1] < answer["interval"][0] + 1
    assert "interval_low" in succeed("heads predict moved --features new.npy --csv").stdout


def test_the_task_comes_from_the_manifest_and_is_never_guessed():
    kinds = ["ab"[number % 2] for number in range(VIDEOS)]
    columns = {"score": SCORES, "label": kinds, "side": kinds, "judge": SCORES, "rank": np.arange(VIDEOS) % 3}
    import_rows(noise(), columns)
    refuse("heads train auto --backbone own", "score and label", "--task")
    refuse("heads train kernel --backbone own --target rank", "could be scores or classes")
    refuse("heads train kernel --backbone own --task polygons", "score, label, segments")
    for number, (option, task) in enumerate(
        [("--task label", "label"), ("--target side", "label"), ("--target judge", "score")]
    ):
        succeed(f"heads train auto --backbone own {option} --out {number}")
        assert saved(str(number), "settings")["task"] == task


def test_options_are_tried_without_the_test_split():
    features = centred(CAUSES["order"]())
    command = "heads train kernel --backbone own --try steps=1,24"
    import_rows(features, {"score": SCORES, "split": SPLITS})
    assert "on inner folds" in succeed(f"{command} --out first").stdout
    assert saved("first", "settings")["options"]["steps"] == 24
    import_rows(features, {"score": [*SCORES[:50], *SCORES[:30]], "split": SPLITS})
    succeed(f"{command} --out second")
    assert saved("first", "settings")["trials"] == saved("second", "settings")["trials"]
    assert "in 2 of 2 folds" in succeed(f"{command} --folds 2").stdout
    refuse(f"{command} --set steps=3", "both set and tried")
    refuse("heads train kernel --backbone own --try steps=1,none", "steps")
    assert not Path("runs/kernel-own-2").exists()


@pytest.mark.parametrize("videos", [5, 20, 200])
def test_a_margin_holds_nine_new_errors_in_ten(videos):
    rng = np.random.default_rng(0)
    held = []
    for _ in range(400):
        errors = rng.standard_t(5, videos + 50)
        margins = margins_of([(None, each) for each in errors[:videos]], [])
        held.append(np.mean(abs(errors[videos:]) <= margin_for(margins, None)))
    assert 0.87 < np.mean(held) < 0.93


def test_features_that_were_tuned_on_the_training_scores_do_not_narrow_the_interval():
    features = noise(1)
    features[:, 0, 0] = SCORES + np.random.default_rng(3).normal(size=VIDEOS) * np.where(
        np.arange(VIDEOS) < 50, 0.01, 0.4
    )
    import_rows(features, {"score": SCORES, "split": SPLITS})
    succeed("heads train ridge --backbone own --out run")
    assert saved("run", "history")["margins"][""] > saved("run", "metrics")["test"]["mae"]


def test_gdlt_has_its_papers_recipe_and_serves_goat():
    import_rows(noise(), {"score": SCORES, "split": SPLITS})
    notes = succeed("heads train gdlt --backbone own --preset fisv --epochs 1 --out run").stderr
    assert "epochs is 1; the preset has 320" in notes
    succeed("heads train goat --regressor gdlt --guide self --backbone own --epochs 1 --set trust=1 --out goat")
    assert saved("goat", "settings")["network"] == "gdlt"


def test_folds_side_by_side_give_the_figures_and_warnings_of_one_after_another(monkeypatch):
    columns = {"score": SCORES, "category": ["rare", *["usual"] * (VIDEOS - 1)]}
    import_rows(centred(CAUSES["order"]()), columns)
    command = "heads train usdl --backbone own --epochs 2 --folds 2 --no-report"
    succeed(f"{command} --out plain")
    monkeypatch.setattr("heads.training.workers.LEAST_BYTES", 0)
    monkeypatch.setattr("heads.training.workers.usable_cores", lambda: 2)
    notes = succeed(f"{command} --out parallel").stderr
    assert "2 at a time" in notes and "no video of the category 'rare'" in notes
    assert saved("parallel", "metrics")["test"]["mae"] == pytest.approx(
        saved("plain", "metrics")["test"]["mae"], rel=1e-3
    )


def test_inner_networks_side_by_side_give_the_model_of_one_after_another(monkeypatch):
    import_rows(centred(CAUSES["order"]()), {"score": SCORES, "split": SPLITS})
    command = "heads train auto --backbone own --set members=usdl --set network_epochs=3 --set inner_folds=2"
    succeed(f"{command} --out plain")
    monkeypatch.setattr("heads.training.workers.LEAST_BYTES", 0)
    monkeypatch.setattr("heads.training.workers.usable_cores", lambda: 2)
    monkeypatch.setattr("heads.training.parts.FEWEST_STEPS", 0)
    assert "2 at a time" in succeed(f"{command} --out parallel").stderr
    said = [[float(line["prediction"]) for line in predictions(run)] for run in ("plain", "parallel")]
    np.testing.assert_allclose(*said, atol=0.01)


def test_rows_without_a_target_do_not_count_for_the_defaults():
    scores = [*SCORES[:30], *[""] * 130]
    import_rows([*noise(), *noise(seed=3)], {"score": scores})
    succeed("heads train auto --backbone own --out run")
    assert saved("run", "settings")["options"]["members"] == "kernel+ridge"
