"""The segments task and its four heads."""

import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from heads.models.segments import layers
from heads.models.segments.asformer import block_attention
from heads.models.segments.asrf import vote_between_boundaries
from heads.models.segments.base import automatic_stride
from heads.models.segments.sstda import reverse_gradient
from heads.results.intervals import unweighted
from heads.tasks.segment_metrics import METRICS, segment_statistics
from heads.training.choices import Choices
from tests.runs import predictions, saved, segments_of, store, weights
from tests.support import refuse, succeed, write_manifest

SEGMENTERS = ["mstcn", "asformer", "asrf", "sstda"]
NAMES = ["background", "lift", "None", "=spin"]
VIDEOS, SPLITS = 16, ["train"] * 9 + ["val"] * 2 + ["test"] * 5
MSTCN = "heads train mstcn --backbone rows --epochs 1"


def figures(truth, guess, background=(0,)):
    statistics = np.stack(
        [
            segment_statistics(segments_of(a), segments_of(b), list(map(str, background)))
            for a, b in zip(truth, guess, strict=True)
        ]
    )
    return {name: unweighted(metric.compute, statistics) for name, metric in METRICS.items()}


def test_the_metrics_equal_the_reference(shared):
    reference = json.loads((shared / "reference" / "segmentation-metrics.json").read_text())
    assert figures(reference["true"], reference["predicted"]) == pytest.approx(reference["expected"], abs=1e-3)


def test_the_metrics_at_their_edges():
    assert figures([[0, 0]], [[0, 0]]) == {"accuracy": 100, "edit": 100, "f1_10": 0, "f1_25": 0, "f1_50": 0}
    split_in_two = figures([[1] * 8], [[1, 1, 1, 1, 0, 1, 1, 1]])
    assert (split_in_two["edit"], split_in_two["f1_25"]) == pytest.approx((50, 200 / 3))
    assert figures([[1, 2, 3, 1]], [[2, 3, 1, 2]], background=[3])["edit"] == pytest.approx(100 / 3)


def test_the_presets_have_the_sizes_of_the_papers():
    sizes = {"mstcn": (929_136, 961_904), "asformer": (1_065_776, 1_098_544), "asrf": (1_227_700, 1_260_468)}
    for head, expected in sizes.items():
        choices = Choices(head, "logo", {})
        networks = [choices.head_type(choices.settings(), {"rows": width, "classes": 12}) for width in (1024, 1536)]
        assert tuple(sum(each.numel() for each in network.parameters()) for network in networks) == expected


@pytest.mark.parametrize(("rows", "dilation"), [(9, 1), (9, 4), (4, 4), (1, 8)])
def test_the_dilated_convolution_and_its_gradients_equal_torchs(rows, dilation):
    conv, x, upstream = (
        layers.DilatedConv(3, 5, dilation),
        torch.randn(rows, 3, requires_grad=True),
        torch.randn(rows, 5),
    )
    expected = F.conv1d(
        x.T, conv.weight.view(3, 3, 5).permute(2, 0, 1), conv.bias, padding=dilation, dilation=dilation
    ).T
    torch.testing.assert_close(conv(x), expected)
    inputs = [x, conv.weight, conv.bias]
    torch.testing.assert_close(*(torch.autograd.grad(each, inputs, upstream) for each in (conv(x), expected)))


def test_dropout_keeps_half_at_every_place_and_doubles_it():
    torch.manual_seed(0)
    kept = layers.add_half_dropped(torch.zeros(4000, 8), torch.ones(4000, 8), training=True)
    assert set(kept.unique().tolist()) == {0, 2}
    assert (kept.mean(0) - 1).abs().max() < 0.06


@pytest.mark.parametrize(("rows", "window"), list(itertools.product([3, 37, 64, 150], [2, 8, 16, 64])))
def test_block_attention_equals_full_attention_under_its_mask(rows, window):
    q, k, v = torch.randn(3, rows, 4)
    firsts, places = torch.arange(rows)[:, None] // window * window, torch.arange(rows)
    allowed = (places >= firsts - window // 2) & (places < firsts + window + window // 2)
    torch.testing.assert_close(
        block_attention(q, k, v, window), (q @ k.T / 2).masked_fill(~allowed, -torch.inf).softmax(1) @ v
    )


def test_the_stage_loss_follows_its_formula():
    logits, target = 4 * torch.randn(2, 6, 3), torch.tensor([0, 0, 1, 1, 2, 0])
    jumps = [each.log_softmax(1).diff(dim=0).square().clamp(max=16).mean() for each in logits]
    expected = sum(F.cross_entropy(each, target) for each in logits) + 0.15 * sum(jumps)
    torch.testing.assert_close(layers.stage_loss(logits, target, 0.15), expected)


def test_asrf_votes_between_boundaries_and_sstda_reverses_gradients():
    logits = torch.tensor([[1, 0], [0, 1], [1, 0], [0, 1], [5, 0], [0, 9], [0, 9.0]])
    assert vote_between_boundaries(logits, torch.tensor([0.9, 0.1, 0.6, 0.8, 0.1, 0.7, 0.2])).tolist() == [
        0,
        0,
        0,
        0,
        0,
        1,
        1,
    ]
    x = torch.randn(3, requires_grad=True)
    assert torch.equal(turned := reverse_gradient(x, 0.25), x)
    assert torch.autograd.grad(turned.sum(), x)[0].tolist() == [-0.25] * 3


def labels_of(number):
    rng = np.random.default_rng(number)
    return np.repeat(np.cumsum(rng.integers(1, 4, 6)) % 4, rng.integers(15, 25, 6))


def write_segments(number, labels):
    edges = np.flatnonzero(np.diff(labels, prepend=-1, append=-1))
    lines = [f"{first / 10},{stop / 10},{NAMES[labels[first]]}" for first, stop in itertools.pairwise(edges)]
    write_manifest(f"segments/{number}.csv", "start,end,label", *lines)


def manifest(splits=SPLITS, path="manifest.csv"):
    lines = (f"{n},{n}.mp4,segments/{n}.csv,{splits[n]},{labels_of(n).mean():.3f}" for n in range(VIDEOS))
    write_manifest(path, "id,video,segments,split,score", *lines)


@pytest.fixture
def imported():
    rows = {}
    for number in range(VIDEOS):
        Path(f"{number}.mp4").write_text(str(number))
        write_segments(number, labels := labels_of(number))
        rows[str(number)] = np.eye(8)[labels] + np.random.default_rng(number).normal(0, 0.4, (len(labels), 8))
    np.savez("rows.npz", **rows)
    manifest()
    succeed("pipe import rows rows.npz --fps 10")


@pytest.mark.parametrize("head", SEGMENTERS)
def test_each_segmenter_beats_the_rows_on_their_own_and_its_run_adds_up(imported, head, device):
    assert (
        "beats the linear"
        in succeed(f"heads train {head} --backbone rows --epochs 12 --device {device} --out run").stdout
    )
    metrics = saved("run", "metrics")
    assert metrics["test"]["f1_50"] > 75 > metrics["baseline"]["f1_50"]
    assert json.loads(succeed(f"heads eval run --device {device}").stdout) == metrics
    truth, guess = [labels_of(n) for n in range(11, VIDEOS)], []
    for number in range(11, VIDEOS):
        rows = [row for row in predictions("run") if row["id"] == str(number)]
        lengths = [round(10 * (float(row["end"]) - float(row["start"]))) for row in rows]
        guess.append(np.repeat([NAMES.index(row["prediction"].lstrip("'")) for row in rows], lengths))
    assert figures(truth, guess) == pytest.approx({name: metrics["test"][name] for name in METRICS})


@pytest.mark.parametrize("head", SEGMENTERS)
def test_each_segmenter_takes_a_guide_and_a_preset(imported, head):
    def actors(number, rng):
        return {"features": rng.normal(size=(3, 2, 5)), "boxes": rng.random((3, 2, 4)), "valid": np.ones((3, 2), bool)}

    store("actors", actors)
    manifest(["train"] * 2 + [""] * 13 + ["test"])
    for guide in ("none", "group"):
        succeed(
            f"heads train {head} --backbone rows --preset logo --epochs 1 --set width=16 --guide {guide} --out {guide}"
        )
    assert len(weights("group")) > len(weights("none"))
    assert json.loads(succeed("heads eval group").stdout) == saved("group", "metrics")


def test_sstda_sees_test_videos_only_when_asked_and_never_their_labels(imported):
    sstda = "heads train sstda --backbone rows --epochs 1 --train-on train+val"
    assert "transductive" not in succeed(f"{sstda} --out plain").stdout
    assert "transductive" in succeed(f"{sstda} --set adapt_to=test --out adapted").stdout
    assert saved("adapted", "metrics")["test"]["transductive"] is True
    write_segments(15, labels_of(15)[::-1])
    succeed(f"{sstda} --set adapt_to=test --out relabelled")
    manifest([*SPLITS[:12], "", "", "", ""])
    succeed(f"{sstda} --out fewer")
    assert weights("plain") == weights("fewer") != weights("adapted") == weights("relabelled")


def test_a_segmenter_guides_goat_unless_it_saw_the_test_videos(imported):
    succeed(f"{MSTCN} --out guide")
    goat = "heads train goat --backbone rows --epochs 1 --guide segmentation --guide-run guide"
    succeed(f"{goat} --out run")
    succeed(f"{MSTCN} --guide segmentation --guide-run guide --out second")
    refuse(goat.replace("segmentation", "formation"), "cannot be this guide")
    for splits in (SPLITS[::-1], ["train"] * 9 + ["test"] * 7):
        manifest(splits, "other.csv")
        refuse(f"{goat} --manifest other.csv", "The guide run was trained or chosen on", "test videos")
    succeed("heads train sstda --backbone rows --epochs 1 --set adapt_to=test --out adapted")
    refuse(goat.replace("run guide", "run adapted"), "test videos")
    shutil.rmtree("guide")
    assert json.loads(succeed("heads eval run").stdout) == saved("run", "metrics")


def test_segment_files_as_people_save_them_and_background(imported):
    succeed(f"{MSTCN} --out clean")
    for number in range(VIDEOS):
        lines = Path(f"segments/{number}.csv").read_text().splitlines()[1:]
        kept = [
            line.replace(",", ";").replace(".", ",")
            for line in lines[::-1]
            if "background" not in line or line == lines[-1]
        ]
        text = "\r\n".join(["\ufeffMy notes", "", "Start;END;Label", *kept, ";;"])
        Path(f"segments/{number}.csv").write_text(text.replace("lift", "Lift ") if number == 12 else text)
    succeed(f"{MSTCN} --out saved")
    assert (weights("saved"), saved("saved", "metrics")) == (weights("clean"), saved("clean", "metrics"))
    assert "leave out 'None', 'background'" in succeed(f"{MSTCN} --background none --out named").stdout
    assert json.loads(succeed("heads eval named").stdout) == saved("named", "metrics")
    refuse(f"{MSTCN} --background rest", "no such label")


def test_lengths_that_differ_by_a_row_pass_and_other_faults_are_named(imported):
    labels = labels_of(0)
    for changed in (labels[:-1], np.append(labels, labels[-1])):
        write_segments(0, changed)
        succeed("heads train per-row --backbone rows")
    for changed in (labels[:-2], np.append(labels, labels[-2:])):
        write_segments(0, changed)
        refuse(MSTCN, "row 2 (0): the lengths of features and labels differ by more than a row", "--fps")
    write_manifest("segments/0.csv", "start,end,label", "0,2,lift", "1.5,3,None", "4,3,lift", "5,x,")
    refuse(MSTCN, "rows 2 and 3 overlap from 1.5 to 2 s", "row 4: the end", "row 5: end 'x'", "row 5 has no label")
    Path("segments/0.csv").unlink()
    refuse(MSTCN, "0.csv does not exist")
    write_segments(0, labels)
    write_manifest("segments/15.csv", "start,end,label", "1,2,dive")
    assert "no segment labelled 'dive'" in succeed(MSTCN).stderr
    succeed("pipe import rows rows.npz")
    refuse(MSTCN, "imported without a clock")


def test_events_that_fall_between_rows_count_as_missed_and_denser_features_are_named(scenes):
    write_manifest("halves.csv", "start,end,label", "0.1,0.2,flash", "1,2,bright")
    result = succeed("heads train per-row --backbone grid --out run")
    test = saved("run", "metrics")["test"]
    assert (test["f1_50"], test["edit"]) == pytest.approx((200 / 3, 50))
    assert "with every row right, F1@50 would be 67" in result.stdout
    succeed(next(line for line in result.stdout.splitlines() if "pipe extract" in line))
    assert "too few rows" not in succeed("heads train per-row --backbone grid-dense").output

    write_manifest("halves.csv", "start,end,label", "0.1,0.2,flash")
    refuse("heads train per-row --backbone grid", "too few rows", "pipe extract grid")


@pytest.mark.parametrize(
    ("lengths", "stride"),
    [([12, 20] * 4, 2), ([12, 20] * 40, 4), ([2, 20, 20] * 40, 2), ([80] * 4, 10), ([3], 1)],
    ids=["short video", "long video", "short segments", "long segments", "tiny"],
)
def test_the_automatic_stride_spares_short_segments_and_short_videos(lengths, stride):
    assert automatic_stride([np.arange(len(lengths)).repeat(lengths)], may_be_larger=True) == stride


def test_every_segmenter_trains_longer_on_few_videos():
    for head in SEGMENTERS:
        assert Choices.of(head, None, {}, videos=3).settings({"backbone": None}).epochs == 100
