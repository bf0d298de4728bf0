"""`heads train` and `heads eval` with the label heads."""

import json
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torch.nn.functional as F

from heads.data.examples import batches
from heads.runs.evaluation import held_out_examples
from heads.runs.model import Model
from heads.training import loop
from heads.training.steps import Stepper
from tests.runs import predictions, saved, store, weights
from tests.support import few_epochs, number_of, refuse, succeed, view_of, write_manifest, write_numbered

CLIPS = 48
LABELS = ["pass", "set", "=spike"] * 16
SPLITS = ["train"] * 30 + ["val"] * 6 + ["test"] * 12
SMALL = "--set width=16 --set feedforward=16 --set frames=4"
FLAMING = f"heads train flaming --backbone grid {SMALL} --epochs 2 --set trust=0.25"


def manifest(labels=LABELS, splits=SPLITS, only=range(CLIPS)):
    write_manifest("manifest.csv", "video,label,split", *(f"{n}.mp4,{labels[n]},{splits[n]}" for n in only))


def moving_cell(number, frames=8):
    """For each frame, the cell of a 3x4 grid where the action is."""
    return np.eye(12)[np.random.default_rng(number).integers(12, size=frames)].reshape(frames, 3, 4)


def maps(number, rng):
    """The moving cell is marked in channel 3, and shows the class in channels 0 to 2."""
    shown = np.eye(8)[number % 3] + np.eye(8)[3]
    return {
        "maps": (rng.normal(size=(8, 8, 3, 4)) + 6 * moving_cell(number)[:, None] * shown[:, None, None]).astype("f2")
    }


def flow(number, rng, frames=8):
    return {"magnitude": moving_cell(number, frames).repeat(2, 1).repeat(2, 2).astype("f2")}


@pytest.fixture(autouse=True)
def cached(in_empty_folder):
    for number in range(CLIPS):
        Path(f"{number}.mp4").write_text(f"never decoded {number}")
    manifest()
    store("grid", maps)
    store("flow", flow, rows_of=slice(30))  # of the training clips only


@pytest.mark.parametrize("head", ["pool", "kernel", "auto", "dfwsgar", "flaming"])
def test_each_head_learns_and_its_run_folder_adds_up(head, device):
    options = few_epochs(head, 16) and f"{SMALL} --epochs 16 --lr 0.003 --set linear_start=false --set centring=0"
    output = succeed(f"heads train {head} --backbone grid --device {device} {options}").stdout
    run = f"runs/{head}-grid-1"
    metrics, rows = saved(run, "metrics"), [row for row in predictions(run) if row["split"] == "test"]
    assert set(metrics) == {"test", "val", "baseline"}
    assert metrics["test"]["mca"] == pytest.approx(100 * np.mean([row["truth"] == row["prediction"] for row in rows]))
    assert metrics["test"]["mca"] > 90
    assert (saved(run, "settings")["labels"], rows[2]["truth"]) == (["=spike", "pass", "set"], "'=spike")
    assert "true label" in output
    assert json.loads(succeed(f"heads eval {run} --device {device}").stdout) == metrics


def test_pool_takes_clip_features_and_sees_the_order_of_events():
    store("order", lambda number, rng: {"features": np.roll(np.eye(6), 2 * number, 0) + rng.normal(0, 0.05, (6, 6))})
    for spans in (1, 3):
        succeed(f"heads train pool --backbone order --set spans={spans} --out {spans}")
    assert saved("1", "metrics")["test"]["mca"] < 70 < 99 < saved("3", "metrics")["test"]["mca"]


def test_an_untrained_head_is_the_linear_baseline():
    assert "does not beat the linear baseline" in succeed(f"{FLAMING} --epochs 0 --set start=linear --out run").stdout
    assert saved("run", "metrics")["test"]["confusion"] == saved("run", "metrics")["baseline"]["confusion"]


def test_the_flow_loss_draws_attention_to_the_motion_in_held_out_clips():
    closeness = {}
    for kind in ("contrastive", "l1", "off"):
        options = f"--epochs 8 --lr 0.003 --train-on train --set linear_start=false --set flow_loss={kind}"
        manifest(labels=[f"class {n // 3 % 4}" for n in range(CLIPS)], splits=["train"] * 30 + ["test"] * 18)
        succeed(f"{FLAMING} {options} --out {kind}")
        model = Model.load(Path(kind))
        batch = next(
            batches(held_out_examples(view_of(), Model.load(Path(kind)), extract=False), 18, torch.device("cpu"))
        )
        attention = model.head.guided(model.head.encode(batch)[1]).mean(0).detach().numpy()
        closeness[kind] = np.mean([attention[n] * moving_cell(30 + n)[1::2] for n in range(18)]) * 12
    assert min(closeness["contrastive"], closeness["l1"]) > 2 * closeness["off"]


def ablated(settings):
    """The head after one step of training with these settings, and a batch of four clips with their flow."""
    options = " ".join(f"--set {each}" for each in settings.split())
    shutil.rmtree("run", ignore_errors=True)
    succeed(f"{FLAMING} --epochs 1 {options} --out run")
    model = Model.load(Path("run"))
    batch = next(batches(held_out_examples(view_of(), model, extract=False), 4, torch.device("cpu")))
    return model.head, batch | {"flow": torch.rand(*batch["frames"].shape[:2], 6, 8)}


@pytest.mark.parametrize("loss", ["frame_loss=false", "flow_loss=off", "token_loss=off"])
def test_a_loss_that_is_switched_off_is_the_only_one_missing(loss):
    head, batch = ablated(loss)
    assert head.losses(batch).keys() == {"clip", "frame", "flow", "token"} - {loss.partition("_")[0]}


def test_the_l1_ablations_replace_the_contrastive_losses():
    head, batch = ablated("flow_loss=l1 token_loss=l1 flow_weight=1")
    tokens, attention = head.encode(batch)
    flow = F.avg_pool2d(batch["flow"], 2)
    distance = (head.guided(attention) - flow / flow.sum((-2, -1), keepdim=True)).abs().sum((-2, -1))
    losses = head.losses(batch)
    torch.testing.assert_close(losses["flow"], distance.mean())
    torch.testing.assert_close(losses["token"], tokens.diff(dim=1).abs().mean())


@pytest.mark.parametrize(
    ("settings", "blocks", "tokens"), [("", 2, 6), ("guided_tokens=12 guided_blocks=second-half", 1, 12)]
)
def test_flow_guides_the_chosen_tokens_in_the_chosen_blocks(settings, blocks, tokens):
    head, batch = ablated(settings)
    attention = head.encode(batch)[1]
    torch.testing.assert_close(head.guided(attention), attention[-blocks:, :, :, :tokens].mean(3))


@pytest.mark.parametrize(
    ("settings", "learns", "reaches_tokens"),
    [("", True, False), ("group_path=mirrored stop_gradient=false", True, True), ("group_path=off", False, False)],
)
def test_the_group_path_reaches_the_tokens_only_without_its_stop(settings, learns, reaches_tokens):
    head, batch = ablated(settings)
    torch.nn.init.zeros_(head.actor_classifier.weight)  # so that only the group path is left
    head.losses(batch)["clip"].backward()
    moved = {
        name.partition(".")[0] for name, each in head.named_parameters() if each.grad is not None and each.grad.any()
    }
    assert ("group_convs" in moved, "encoder" in moved) == (learns, reaches_tokens)


@pytest.mark.parametrize(
    ("settings", "frames", "motion"),
    [("frames=1 batch_size=1 motion_blocks=0", 1, 0), ("frames=11 kernel=4 sampling=random", 11, 1)],
)
def test_a_head_trains_on_any_number_of_frames_with_or_without_motion_blocks(settings, frames, motion):
    head, batch = ablated(settings)
    assert (batch["frames"].shape[1], len(head.trunk.motion)) == (frames, motion)


def test_held_out_clips_never_shape_the_model_and_val_can_join_train():
    store("flow", flow)
    succeed(f"{FLAMING} --train-on train+val --out first")
    manifest(labels=LABELS[:36] + LABELS[::-1], only=range(44))
    succeed(f"{FLAMING} --train-on train+val --out second")
    assert weights("first") == weights("second")
    assert [row["split"] for row in predictions("second")] == ["train"] * 36 + ["test"] * 8
    assert json.loads(succeed("heads eval second").stdout) == saved("second", "metrics")
    assert "val" not in saved("second", "metrics")


def test_a_run_stopped_by_a_damaged_entry_resumes_exactly(monkeypatch):
    succeed(f"{FLAMING} --epochs 3 --out whole")
    view, train_epoch = view_of(), Stepper.epoch

    def damages_in_the_third(stepper, train, among, history, progress):
        if len(history.losses) == 2:
            view.cache.entry_path(view.find("grid").recipe, view.sources.known["7"]).write_bytes(b"")
        return train_epoch(stepper, train, among, history, progress)

    with monkeypatch.context() as patch:
        patch.setattr(loop, "CHECKPOINT_SHARE", np.inf)
        patch.setattr(Stepper, "epoch", damages_in_the_third)
        refuse(f"{FLAMING} --epochs 3", "is damaged", "pipe extract-grid")
    store("grid", maps)
    assert "Resuming after epoch 2" in succeed(f"{FLAMING} --epochs 3").stderr
    assert weights("runs/flaming-grid-1") == weights("whole")


def test_maps_are_streamed_and_not_held():
    store("large", lambda number, rng: {"maps": rng.normal(size=(32, 8, 32, 64)).astype("f2")})  # 1 MB each
    command = f"heads train dfwsgar --backbone large {SMALL} --epochs 1 --set frames=1 --set motion_blocks=0"
    succeed(f"{FLAMING} --epochs 0")  # imports
    tracemalloc.start()
    succeed(command)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 1e6 < peak < 12e6


def test_an_unseen_test_label_counts_as_wrong_and_a_lone_clip_is_pointed_out():
    manifest(labels=["block", *LABELS[1:47], "serve"])
    notes = succeed(f"{FLAMING} --out run").stderr
    assert "no clip labelled 'serve'" in notes
    assert "only one clip labelled 'block'" in notes
    test = saved("run", "metrics")["test"]
    assert (test["videos"], test["per_class"]["serve"]["recall"], len(test["per_class"])) == (12, 0, 4)
    assert 50 < test["mpca"] <= 75 < test["mca"] < 92


def test_a_made_split_keeps_every_class_in_train():
    manifest(labels=[*LABELS[:38], *(f"rare {n}" for n in range(10))], splits=[""] * CLIPS)
    succeed("heads train pool --backbone grid --out run")
    rows = predictions("run")
    assert {row["split"] for row in rows if "rare" in row["truth"]} == {"train"}
    assert {row["truth"] for row in rows if row["split"] == "test"} == {"pass", "set", "'=spike"}


def test_merged_classes_are_scored_from_merged_predictions_or_trained_on():
    lines = [f"{n}.mp4;{LABELS[n]};{SPLITS[n]};{'attack' if n % 3 == 2 else 'other'};{n % 3},5" for n in range(CLIPS)]
    write_manifest("manifest.csv", "video;label;split;merged;Judge A", *lines)
    assert "merges the predictions of this model" in succeed("heads train pool --backbone grid --out all").stdout
    succeed("heads train pool --backbone grid --target Merged --out merged")
    assert saved("merged", "settings")["labels"] == ["attack", "other"]
    assert json.loads(succeed("heads eval merged").stdout) == saved("merged", "metrics")
    store("clips", lambda number, rng: {"features": rng.normal(size=(2, 3))})
    succeed("heads train ridge --backbone clips --target 'judge a' --out score")
    assert predictions("score")[1]["truth"] == "1.5"
    refuse("heads train pool --backbone grid --target side", "choose from: label, merged, Judge A")


def test_flow_must_hold_the_frames_of_the_maps():
    store(
        "dense",
        lambda number, rng: {
            "magnitude": flow(number, rng)["magnitude"].repeat(3, 0) * np.tile([1, 0, 0], 8)[:, None, None].astype("f2")
        },
    )
    succeed(f"{FLAMING} --out same")
    succeed(f"{FLAMING} --flow dense --out dense")
    assert weights("same") == weights("dense")
    store("other", lambda number, rng: flow(number, rng, frames=5))
    refuse(f"{FLAMING} --flow other", "taken at different frames (8 and 5 of 0)", "pipe extract-flow --frames all")


@pytest.mark.parametrize(
    ("command", "phrase"),
    [
        ("heads train pool --backbone resnet18", "\n  pipe extract-maps\n"),
        ("heads train dfwsgar --backbone i3d-maps", "pipe extract-maps --model i3d\n"),
        (
            "heads train flaming --backbone resnet18 --preset nba --cache other",
            "--size 720x1280 --stage layer3 --cache other\n  pipe extract-flow --size 720x1280 --cache other",
        ),
        ("heads train flaming --backbone resnet18 --cache other", "--set flow_loss=off"),
        ("heads train flaming --backbone i3d", "It takes resnet18 or inception_v3 or i3d-maps"),
        ("heads train flaming --backbone i3d-maps --finetune", "I3D cannot be fine-tuned"),
        (f"{FLAMING} --flow grid", "wrong kind of features"),
        (f"{FLAMING} --preset nba", "need at least 13. Add --set padded=true"),
        (f"{FLAMING} --set guided_tokens=13", "at most tokens = 12"),
        (f"{FLAMING} --train-on test", "choose one of train, train+val"),
        ("heads train pool --backbone grid --finetune", "no option 'finetune'"),
        ("heads train ridge --backbone grid", "has no scores"),
    ],
)
def test_bad_input_exits_with_2_and_a_remedy(command, phrase):
    refuse(command, phrase)
    assert not list(Path().rglob("settings.json"))


def test_one_class_is_refused():
    manifest(labels=["pass"] * CLIPS)
    refuse(FLAMING, "only the label 'pass'")


def test_fine_tuning_reads_the_frames_of_the_maps_and_trains_the_whole_backbone(device):
    for number in range(6):
        write_numbered(f"{number}.mp4", 24, shade=40 * number)
    manifest(splits=["train"] * 4 + ["test"] * 2, only=range(6))
    torch.save(start := timm.create_model("resnet18", zero_init_last=False).state_dict(), "own.pth")
    succeed(
        "pipe extract maps flow --frames 8 --size 48x160 --stage layer3 --set maps.weights=own.pth --set flow.model=dis"
    )
    train = f"heads train flaming --backbone resnet18 {SMALL} --epochs 2 --set motion_blocks=2 --device {device}"
    train += " --set trust=1"
    for run, option, trained in [("cached", "", "1.0.0.conv1"), ("tuned", "--finetune", "0.0")]:
        succeed(f"{train} {option} --out {run}")
        found = safetensors.torch.load(weights(run))[f"head.trunk.stages.{trained}.weight"]
        assert 0 < (found - start["conv1.weight" if option else "layer4.0.conv1.weight"]).abs().max() < 1e-3
        assert json.loads(succeed(f"heads eval {run} --device {device}").stdout) == saved(run, "metrics")
    example = held_out_examples(view_of(), Model.load(Path("tuned")), extract=False)[0]
    assert [number_of(frame) for frame in example.stream(None)["frames"]] == [4, 10, 16, 22]

    torch.save(timm.create_model("resnet18").state_dict(), "own.pth")
    refuse(train, "has changed since")
    Path("5.mp4").unlink()
    succeed("heads eval cached")
    refuse("heads eval tuned", "reads the videos themselves")


def test_the_real_volleyball_sample_goes_from_import_to_an_epoch_fine_tuned_and_cached(shared, hub_models):
    Path("manifest.csv").unlink()
    succeed(f"pipe manifest {shared}/data/volleyball")
    succeed("pipe extract-flow --preset volleyball --size 96x160 --model dis")
    train = "heads train flaming --backbone resnet18 --preset volleyball --epochs 1"
    assert "backbone is frozen" not in succeed(f"{train} --finetune --out tuned").stderr
    succeed("pipe extract-maps --preset volleyball --size 96x160")
    notes = succeed(f"{train} --out cached").stderr
    for phrase in ("backbone is frozen", "flow is from dis", "not resized to 720x1280", "epochs is 1"):
        assert phrase in notes
    assert len(saved("tuned", "history")["losses"]) == len(saved("cached", "history")["losses"]) == 1
