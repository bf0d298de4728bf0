"""`heads train` and `heads eval`, on features written straight into the cache."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.stats

from cache.recipe import Recipe
from heads.runs.model import Model
from heads.training import loop
from heads.training.steps import Stepper
from tests.runs import predictions, saved, store, weights
from tests.support import few_epochs, refuse, start, succeed, view_of, write_manifest, write_numbered

VIDEOS = 50
SPLITS = ["train"] * 30 + ["val"] * 8 + ["test"] * 12
SCORES = np.random.default_rng(0).uniform(5, 9, VIDEOS).round(2)
GOAT = "heads train goat --backbone clips --epochs 3 --set trust=1"


def manifest(scores=SCORES, splits=SPLITS, path="manifest.csv", only=range(VIDEOS)):
    write_manifest(path, "video,score,split", *(f"{n}.mp4,{scores[n]},{splits[n]}" for n in only))


def clips(number, rng):
    return {"features": (rng.normal(size=(4 + number % 5, 24)) + 0.4 * SCORES[number]).astype(np.float16)}


def actors(number, rng):
    features = rng.normal(size=(3, 4, 10)).astype(np.float16)
    return {
        "features": features,
        "boxes": rng.random((3, 4, 4), np.float32),
        "valid": rng.random((3, 4)) < number / VIDEOS,
    }


@pytest.fixture(autouse=True)
def cached(in_empty_folder):
    for number in range(VIDEOS):
        Path(f"{number}.mp4").write_text(f"never decoded {number}")
    manifest()
    store("clips", clips)
    store("actors", actors)


@pytest.mark.parametrize("head", ["ridge", "kernel", "auto", "gdlt", "usdl", "goat", "core", "tsa", "action-net"])
def test_each_heads_run_folder_adds_up(head, device):
    output = succeed(f"heads train {head} --backbone clips {few_epochs(head, 5)} --device {device}").stdout
    run = Path(f"runs/{head}-clips-1")
    metrics, rows = saved(run, "metrics"), [row for row in predictions(run) if row["split"] == "test"]
    assert set(metrics) - {"start"} == {"test", "val", "baseline"}
    assert ("start" in metrics) == bool(few_epochs(head))
    truth, guess = ([float(row[column]) for row in rows] for column in ("truth", "prediction"))
    assert metrics["test"]["spearman"] == pytest.approx(scipy.stats.spearmanr(truth, guess).statistic)
    assert f"{metrics['baseline']['spearman']:.3f} [" in output

    before = {path: path.read_bytes() for path in run.iterdir()}
    assert json.loads(succeed(f"heads eval {run} --device {device}").stdout) == metrics
    assert {path: path.read_bytes() for path in run.iterdir()} == before


@pytest.mark.parametrize("head", ["goat", "usdl", "core", "action-net", "gdlt", "tsa --set trust=1"])
def test_each_head_learns_what_its_linear_start_cannot(head):
    """The score is in the clips' spread, which their mean hides."""

    def spread(number, rng):
        signs = np.resize([1, -1], (8, 1))
        return {"features": (signs * (SCORES[number] - 4) + rng.normal(0, 0.1, (8, 24))).astype(np.float16)}

    store("spread", spread)
    succeed(f"heads train {head} --backbone spread --lr 0.001 --epochs 40 --set start=linear --out run")
    metrics = saved("run", "metrics")
    assert metrics["baseline"]["spearman"] < 0.5 and metrics["test"]["spearman"] > 0.8


@pytest.mark.parametrize(
    "head",
    ["usdl", "goat", "core", "core --set readout=argmax", "tsa", "action-net", "goat --regressor core --guide self"],
)
def test_each_network_learns_without_the_linear_start(head):
    succeed(f"heads train {head} --backbone clips --set linear_start=false --epochs 12 --lr 0.002 --out run")
    test = saved("run", "metrics")["test"]
    assert test["spearman"] > 0.7
    assert test["r_l2"] < test["r_l2_of_mean_score"]


@pytest.mark.parametrize("regressor", ["usdl", "core", "tsa", "action-net"])
def test_goat_is_its_regressor_with_a_guide_and_has_a_preset(regressor):
    options = "--backbone clips --epochs 1 --preset logo --set width=128 --set graphs=2"
    manifest(only=[*range(8), *range(40, 45)])
    succeed(f"heads train goat --regressor {regressor} {options} --out goat")
    succeed(f"heads train {regressor} --guide group {options} --out guided")
    succeed(f"heads train {regressor} {options} --out plain")
    assert weights("goat") == weights("guided") != weights("plain")


@pytest.mark.parametrize("head", ["core", "tsa"])
def test_exemplars_are_of_the_same_category_and_travel_with_the_run(head):
    kinds = ["rare", *["tech", "free"] * (VIDEOS // 2 - 1), "new"]
    lines = [f"{n}.mp4,{SCORES[n]},{SPLITS[n]},{kinds[n]}" for n in range(VIDEOS)]
    write_manifest("manifest.csv", "video,score,split,category", *lines)
    command = f"heads train {head} --backbone clips --epochs 2 --train-on train+val --set linear_start=false"
    assert "no video of the category 'new'" in succeed(f"{command} --out run").stderr
    network = Model.load(Path("run")).head
    scores = (network.scale[0] + network.exemplar_points * network.scale[1]).numpy().round(2)
    assert network.filled.sum(1).tolist() == [10, 1, 10, 10]
    for line, kind in enumerate(["free", "rare", "tech"]):
        assert set(scores[line, network.filled[line]]) <= {np.float32(SCORES[n]) for n in range(38) if kinds[n] == kind}

    view = view_of()
    for number in range(38):
        view.cache.entry_path(view.find("clips").recipe, view.sources.known[str(number)]).unlink()
    assert json.loads(succeed("heads eval run").stdout) == saved("run", "metrics")


def test_tsa_uses_maps_and_segments_when_there_are_some_and_says_when_not():
    command = "heads train tsa --backbone clips --epochs 1 --train-on train+val --set trust=1"
    manifest(only=[*range(8), *range(40, 45)])
    notes = succeed(f"{command} --out bare").stderr
    assert "No i3d-maps are cached" in notes
    assert "cut them into thirds" in notes
    store("i3d-maps", lambda number, rng: {"maps": rng.normal(size=(5, 12, 3, 6)).astype(np.float16)})
    assert "No i3d-maps" not in succeed(f"{command} --out maps").stderr
    write_manifest("steps.csv", "start,end,label", "0,0.1,a", "0.1,0.9,b", "0.9,1,c")
    lines = Path("manifest.csv").read_text().splitlines()
    write_manifest("manifest.csv", f"{lines[0]},segments", *(f"{line},steps.csv" for line in lines[1:]))
    assert "thirds" not in succeed(f"{command} --out both").stderr
    assert len({weights(run) for run in ("bare", "maps", "both")}) == 3
    for run in ("bare", "both"):
        assert json.loads(succeed(f"heads eval {run}").stdout) == saved(run, "metrics")


def test_it_says_so_when_the_head_does_not_beat_the_baseline():
    output = succeed("heads train goat --backbone clips --epochs 0 --set start=linear").stdout
    assert "goat does not beat the linear baseline" in output


def test_test_videos_and_their_scores_never_shape_the_model():
    succeed(f"{GOAT} --out first")
    manifest(scores=[*SCORES[:38], *(100 - SCORES[38:])], only=range(45))
    succeed(f"{GOAT} --out second")
    assert weights("first") == weights("second")


def test_the_epoch_is_chosen_on_val_or_is_the_last():
    succeed("heads train usdl --backbone clips --epochs 12 --lr 0.02 --set linear_start=false --out chosen")
    history = saved("chosen", "history")
    errors = [float(row["truth"]) - float(row["prediction"]) for row in predictions("chosen") if row["split"] == "val"]
    assert history["chosen_epoch"] == np.argmin(history["val_errors"])
    assert np.sqrt(np.mean(np.square(errors))) == pytest.approx(min(history["val_errors"]), rel=1e-4)
    manifest(splits=[split.replace("val", "train") for split in SPLITS])
    assert "last epoch was kept" in succeed(f"{GOAT} --out last").stdout
    assert (saved("last", "history")["chosen_epoch"], set(saved("last", "metrics"))) == (
        3,
        {"test", "baseline", "start"},
    )


def test_one_seed_gives_one_result_and_no_seed_changes_a_made_split():
    manifest(splits=[""] * VIDEOS)
    assert "33 train, 7 val, 10 test" in succeed(f"{GOAT} --seed 1").stderr
    for seed in (1, 2):
        succeed(f"{GOAT} --seed {seed}")
    first, again, other = (f"runs/goat-clips-{number}" for number in (1, 2, 3))
    assert weights(first) == weights(again) != weights(other)
    assert saved(first, "settings")["rows"] == saved(other, "settings")["rows"]
    assert json.loads(succeed(f"heads eval {first}").stdout) == saved(first, "metrics")


def test_an_interrupted_run_resumes_exactly_and_a_finished_one_is_kept(monkeypatch):
    succeed(f"{GOAT} --out whole")
    refuse(f"{GOAT} --out whole", "finished run")
    train_epoch = Stepper.epoch

    def dies_in_the_third(stepper, train, among, history, progress):
        if len(history.losses) == 2:
            raise OSError("power cut")
        return train_epoch(stepper, train, among, history, progress)

    with monkeypatch.context() as patch:
        patch.setattr(loop, "CHECKPOINT_SHARE", np.inf)
        patch.setattr(Stepper, "epoch", dies_in_the_third)
        refuse(GOAT, "power cut")
    refuse("heads eval runs/goat-clips-1", "unfinished")
    assert "Resuming after epoch 2" in succeed(GOAT).stderr
    assert weights("runs/goat-clips-1") == weights("whole")
    assert saved("runs/goat-clips-1", "history") == saved("whole", "history")
    assert not Path("runs/goat-clips-1/checkpoint.pt").exists()


def test_training_needs_no_videos_even_after_they_were_renamed():
    Path("0.mp4").rename("renamed.mp4")
    Path("manifest.csv").write_text(Path("manifest.csv").read_text().replace("\n0.mp4", "\nrenamed.mp4"))
    succeed(f"{GOAT} --out with")
    for video in Path().glob("*.mp4"):
        video.unlink()
    succeed(f"{GOAT} --out without")
    assert weights("with") == weights("without")


def test_shared_footage_is_an_error_and_a_shared_group_a_warning():
    write_manifest(
        "groups.csv", "video,score,split,group", *(f"{n}.mp4,{SCORES[n]},{SPLITS[n]},m{n // 4}" for n in range(VIDEOS))
    )
    assert "2 groups in more than one split (m7, m9)" in succeed(f"{GOAT} --manifest groups.csv").stderr
    shutil.copy("0.mp4", "49.mp4")
    refuse(GOAT, "in two splits", "row 2 (0, train) and row 51 (49, test)")


def test_the_same_footage_in_another_container_is_caught_by_its_features():
    store("twins", lambda number, rng: clips(number % 49, np.random.default_rng(number % 49)))
    refuse("heads train ridge --backbone twins", "(0, train) and row 51 (49, test)")


def test_eval_keeps_new_videos_of_a_training_group_out_of_test():
    lines = [f"{n}.mp4,{SCORES[n]},m{n % 10}" for n in range(VIDEOS)]
    write_manifest("manifest.csv", "video,score,group", *lines[:40])
    succeed("heads train ridge --backbone clips --out run")
    write_manifest("more.csv", "video,score,group", *lines)
    assert saved("run", "metrics")["test"]["videos"] == 8
    assert json.loads(succeed("heads eval run --manifest more.csv").stdout)["test"]["videos"] == 10
    write_manifest("forced.csv", "video,score,group,split", *(f"{line},test" for line in lines[40:]))
    assert "groups in more than one split" in succeed("heads eval run --manifest forced.csv").stderr


def test_eval_in_a_copied_project_reads_the_copy(tmp_path, tmp_path_factory, monkeypatch):
    succeed("heads train ridge --backbone clips --out run")
    original = saved("run", "metrics")["test"]["spearman"]
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
    assert json.loads(succeed(f"heads eval {tmp_path / 'run'}").stdout)["test"]["spearman"] == original
    shutil.copytree(tmp_path, ".", dirs_exist_ok=True)
    manifest(scores=-SCORES)
    assert json.loads(succeed("heads eval run").stdout)["test"]["spearman"] == -original


def test_parts_of_one_file_may_be_in_two_splits_only_if_they_do_not_overlap():
    for last_start, allowed in [(4, True), (3.5, False)]:
        rows = [f"0.mp4,{n},train,{n},{n + 1}" for n in range(4)]
        write_manifest("manifest.csv", "video,score,split,start,end", *rows, f"0.mp4,9,test,{last_start},")
        store("clips", clips)
        if allowed:
            succeed("heads train ridge --backbone clips")
        else:
            refuse("heads train ridge --backbone clips", "overlapping footage")


def test_features_of_unknown_origin_are_flagged():
    store("foreign", clips, Recipe("foreign", 1, {}, origin="unknown"))
    assert "unknown origin" in succeed("heads train ridge --backbone foreign").stderr
    assert "unknown origin" not in succeed("heads train ridge --backbone clips").stderr


def test_eval_keeps_to_the_recipes_of_the_run_and_refuses_its_training_videos():
    succeed(f"{GOAT} --out run")
    store("clips", lambda number, rng: {"features": np.ones((3, 24), np.float16)}, Recipe("clips", 1, {"hop": 5}))
    refuse(GOAT, "could mean 2 sets", "hop=5")
    manifest(path="few.csv", only=range(40, 50), splits=[""] * VIDEOS)
    assert json.loads(succeed("heads eval run --manifest few.csv").stdout)["test"]["spearman"] > 0.8
    manifest(path="all.csv", splits=["test"] * VIDEOS)
    refuse("heads eval run --manifest all.csv", "was trained on some of these videos")


def test_the_preset_trains_and_lists_its_departures():
    notes = succeed("heads train goat --backbone clips --preset logo --epochs 1 --set width=64 --out run").stderr
    for phrase in ("clips is not on the paper's grid", "epochs is 1; the preset has 200", "LayerNorm"):
        assert phrase in notes
        assert any(phrase in line for line in saved("run", "settings")["departures"])
    refuse("heads train goat --backbone clips --set norm=clips", "needs 540 clips")
    manifest(scores=SCORES * 100)
    refuse("heads train usdl --backbone clips --preset logo", "scale_scores=true")


def test_ids_stay_text_in_a_spreadsheet():
    write_manifest("manifest.csv", "video,id,score", *(f"{n}.mp4,=A{n},{-SCORES[n]}" for n in range(VIDEOS)))
    succeed("heads train ridge --backbone clips --out run")
    assert (predictions("run")[0]["id"], predictions("run")[0]["truth"]) == ("'=A0", str(-SCORES[0]))


@pytest.mark.parametrize(
    ("command", "phrase"),
    [
        ("heads train goat --backbone swin", "\n  pipe extract-swin\n"),
        (
            "heads train goat --backbone i3d --cache other",
            "  pipe extract-i3d --cache other\n  pipe extract-actors --cache other",
        ),
        ("heads train goat --backbone clip", "It has actors@"),
        ("heads train goat --backbone actors", "wrong kind of features"),
        ("heads train goat --backbone flow", "It takes i3d or swin"),
        (f"{GOAT} --out manifest.csv", "Choose another --out"),
        ("heads train lion --backbone clips", "goat, usdl, core"),
        (f"{GOAT} --regressor ridge", "usdl, core, tsa"),
        (f"{GOAT} --guide formation", "needs --guide-run"),
        (f"{GOAT} --guide-run runs", "goes with --guide"),
        (f"{GOAT} --set depth=3", "Its options: "),
        (f"{GOAT} --set width=130", "multiple of heads"),
        (f"{GOAT} --lr 1e30", "lower --lr"),
        (f"{GOAT} --preset nba", "Its presets: logo"),
        (f"{GOAT} --out feature_cache", "other files"),
        ("heads eval feature_cache", "not a run folder"),
    ],
)
def test_bad_input_exits_with_2_and_a_remedy(command, phrase):
    refuse(command, phrase)
    assert not list(Path().rglob("settings.json"))


def test_unusable_manifests_and_entries_say_what_to_do():
    manifest(scores=[""] * VIDEOS)
    refuse(GOAT, "manifest.csv has no scores", "column named `score`")
    manifest(scores=[7] * VIDEOS)
    refuse(GOAT, "nothing to learn")
    manifest()
    view = view_of()
    for id in ("0", "5", "9"):
        view.cache.entry_path(view.find("clips").recipe, view.sources.known[id]).write_bytes(b"")
    refuse(GOAT, "is damaged", "'0'", "'5'", "'9'", "pipe extract-clips")
    Path("3.mp4").write_text("edited")
    refuse(GOAT, "no entry for 4 videos: row 2 (0), row 5 (3), row 7 (5)", "pipe extract-clips")


def test_extract_makes_just_the_missing_entries_with_the_same_recipe(i3d_weights):
    for number in range(4):
        write_numbered(f"{number}.mp4", 8, shade=60 * number)
    manifest(only=range(3))
    succeed(f"pipe extract-i3d --weights {i3d_weights} --window 8")
    manifest(only=range(4))
    refuse("heads train ridge --backbone i3d", f"pipe extract-i3d --window 8 --weights {i3d_weights}")
    assert "from 1 video" in succeed("heads train ridge --backbone i3d --extract").stderr


def test_a_run_that_diverges_late_keeps_its_best_epoch(monkeypatch):
    command, epoch = "heads train usdl --backbone clips --set linear_start=false --lr 0.002", Stepper.epoch

    def diverging(stepper, train, among, history, progress):
        if len(history.losses) == 5:
            next(stepper.head.parameters()).data.fill_(np.inf)
        return epoch(stepper, train, among, history, progress)

    succeed(f"{command} --epochs 5 --out short")
    monkeypatch.setattr(Stepper, "epoch", diverging)
    assert "diverged in epoch 6" in succeed(f"{command} --epochs 9 --out long").stdout
    assert weights("long") == weights("short")


def test_a_run_finishes_though_its_reader_has_gone():
    process = start("heads train ridge --backbone clips --no-report --out run")
    process.stdout.close()
    process.wait(timeout=300)
    assert saved("run", "metrics")["test"]["videos"] == 12


def test_eval_prints_a_table_at_a_terminal(monkeypatch):
    succeed("heads train ridge --backbone clips --out run")
    monkeypatch.setattr("heads.cli.training_commands.is_at_terminal", lambda: True)
    assert "ridge gets Spearman" in succeed("heads eval run").stdout
    assert json.loads(succeed("heads eval run --json").stdout) == saved("run", "metrics")
