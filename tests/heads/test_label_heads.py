"""Flaming-Net's parts and the label metrics against plain forms of their formulas."""

import itertools
import math

import numpy as np
import pytest
import scipy.stats
import sklearn.metrics
import timm
import torch
import torch.nn.functional as F

from cache.recipe import Source
from heads.data.examples import Example
from heads.data.streams import FrameDraw
from heads.data.used_rows import UsedRow
from heads.models.label.flaming import Flaming, FlamingSettings, flow_loss, token_loss
from heads.models.label.tokens import attend_with_few_queries
from heads.models.label.trunk import MotionBlock, Trunk
from heads.tasks.label import LabelTask
from heads.training.choices import Choices
from heads.training.schedules import learning_rate
from pipeline.extractors import Maps
from pipeline.networks.positions import position_encoding
from tests.runs import metrics_of
from tests.support import relative_error


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def size_of(head, preset, classes, maps=None, width=512, **options):
    choices = Choices(head, preset, options)
    with torch.device("meta"):
        network = choices.head_type(choices.settings(), {"mean": width, "classes": classes}, maps or Maps())
    return sum(parameter.numel() for parameter in network.parameters())


def test_the_presets_have_the_sizes_of_the_papers():
    assert size_of("flaming", "nba", 9, finetune=True) == 13_848_027
    assert size_of("flaming", "volleyball", 8, finetune=True) == 13_456_088
    assert size_of("dfwsgar", "nba", 9, finetune=True) == 17_448_521
    assert size_of("dfwsgar", "nba", 9, finetune=True, motion_blocks=0) == 17_306_441
    assert size_of("dfwsgar", "volleyball", 8, finetune=True) == 13_647_688
    assert size_of("flaming", "nba", 9, Maps(stage="layer3"), 256) == 13_848_027 - 11_176_512 + 8_393_728
    assert size_of("flaming", "volleyball", 8) == 13_456_088 - 11_176_512


def test_the_papers_learning_rates():
    settings = Choices("flaming", "nba", {}).settings()
    rates = [learning_rate(settings, [0.0] * done) for done in (0, 1, 5, 29)]
    assert rates == pytest.approx([1e-6, 2.08e-5, 1e-4, 4.96e-6])


def test_frames_are_drawn_as_in_the_papers():
    assert FrameDraw(18, "segments").pick(72, None).tolist() == list(range(2, 72, 4))
    assert (FrameDraw(5, "random").pick(10, None) - 5).tolist() == [-4, -2, 0, 2, 4]
    rng = np.random.default_rng(0)
    segments = np.stack([FrameDraw(18, "segments").pick(72, rng) for _ in range(50)])
    assert (segments // 4 == np.arange(18)).all()
    assert len(np.unique(segments)) == 72
    anywhere = np.stack([FrameDraw(5, "random").pick(10, rng) for _ in range(50)])
    assert (np.diff(anywhere) > 0).all()
    assert anywhere[:, 0].max() > 1
    assert FrameDraw(4, "random").pick(2, rng).tolist() == [0, 0, 1, 1]


@torch.no_grad()
@pytest.mark.parametrize("grid", [(7, 13), (1, 1), (3, 2), (26, 7)])
def test_the_motion_block_equals_one_displacement_at_a_time(grid):
    block, maps = MotionBlock(6), torch.randn(2, 3, *grid, 6)
    cells = F.normalize(block.reduce(maps).relu(), dim=-1)
    partners = F.pad(cells[:, [1, 2, 2]], (0, 0, 5, 5, 5, 5))
    shifted = [partners[:, :, y : y + grid[0], x : x + grid[1]] for y in range(11) for x in range(11)]
    similarity = torch.stack([(cells * each).sum(-1) for each in shifted], dim=-1)
    torch.testing.assert_close(block(maps), maps + block.restore(similarity).relu())


@torch.no_grad()
def test_attention_equals_torchs_and_reports_its_weights_before_dropout():
    layer = torch.nn.MultiheadAttention(8, 2, dropout=0.5, batch_first=True).eval()
    layer.in_proj_bias.normal_()
    inputs = torch.randn(3, 4, 8), torch.randn(3, 30, 8), torch.randn(3, 30, 8)
    expected = layer(*inputs)
    torch.testing.assert_close(attend_with_few_queries(layer, *inputs), expected)
    dropped, weights = attend_with_few_queries(layer.train(), *inputs)
    torch.testing.assert_close(weights, expected[1])
    assert not torch.allclose(dropped, expected[0], atol=0.01)


def test_the_position_encoding_follows_its_formula():
    found = position_encoding(3, 5, 12).view(3, 5, 12)
    for row, column, i in itertools.product(range(3), range(5), range(6)):
        wave = math.cos if i % 2 else math.sin
        expected = [
            wave(2 * math.pi * place / 10000 ** (2 * (i // 2) / 6)) for place in ((row + 1) / 3, (column + 1) / 5)
        ]
        assert found[row, column, [i, 6 + i]].tolist() == pytest.approx(expected, abs=1e-4)


def plain_contrast(anchors, others, i, temperature):
    h = [math.exp(F.cosine_similarity(anchors[i], other, dim=0) / temperature) for other in others]
    return -math.log(h[i] / (sum(h) - h[i]))


def test_the_flow_loss_follows_its_formula_and_identities():
    attention, flow = torch.rand(2, 2, 3, 2, 4), torch.rand(2, 3, 2, 4)
    expected = [[plain_contrast(block.view(6, 8), flow.view(6, 8), i, 0.3) for i in range(6)] for block in attention]
    np.testing.assert_allclose(
        flow_loss(attention, flow, "contrastive", 0.3).flatten(), np.mean(expected, 0), atol=1e-5
    )
    same, apart = torch.ones(2, 3, 2, 4), torch.eye(6, 8).view(2, 3, 2, 4)
    assert flow_loss(same[None], same, "contrastive", 0.5).mean() == pytest.approx(math.log(5))
    assert flow_loss(apart[None], apart, "contrastive", 0.5).mean() == pytest.approx(math.log(5) - 2)
    assert flow_loss(attention, 0 * flow, "contrastive", 0.5).mean() == pytest.approx(math.log(5))
    assert flow_loss(same[None] / 8, 7 * apart, "l1", 0.5).mean() == pytest.approx(2 * 7 / 8)


def test_the_token_loss_follows_its_formula_and_identity():
    tokens = torch.randn(2, 3, 4, 8)
    pairs = [(clip[a], clip[b]) for clip in tokens for a, b in [(0, 1), (1, 0), (1, 2), (2, 1)]]
    expected = np.mean([plain_contrast(a, b, i, 0.3) for a, b in pairs for i in range(4)])
    assert token_loss(tokens, "contrastive", 0.3) == pytest.approx(expected, rel=1e-5)
    assert token_loss(torch.ones(2, 3, 12, 8), "contrastive", 0.5) == pytest.approx(math.log(11))
    assert token_loss(tokens, "l1", 0.5) == pytest.approx(float(tokens.diff(dim=1).abs().mean()))


def small_flaming(**options):
    settings = FlamingSettings(
        **{"width": 8, "feedforward": 8, "linear_start": False, "time_code": False, "frames": 3, **options}
    )
    batch = {"frames": torch.randn(2, 3, 6, 2, 4), "flow": torch.rand(2, 3, 8, 16), "target": torch.tensor([0, 2])}
    return Flaming(settings, {"mean": 6, "classes": 3}), batch


def reached_by(loss, head):
    names, parameters = zip(*head.named_parameters(), strict=True)
    gradients = torch.autograd.grad(loss, parameters, allow_unused=True, retain_graph=True)
    return {
        name.partition(".")[0] for name, each in zip(names, gradients, strict=True) if each is not None and each.any()
    }


@pytest.mark.parametrize("group_path", ["grid", "mirrored"])
def test_gradients_stop_where_the_paper_says(group_path):
    shared, group = {"trunk", "projection", "encoder"}, {"group_convs", "group_classifier"}
    head, batch = small_flaming(group_path=group_path)
    losses = head.losses(batch)
    assert reached_by(losses["clip"], head) == shared | group | {"actor_path", "actor_classifier"}
    assert reached_by(losses["frame"], head) == shared | {"frame_relations", "frame_classifier"}
    assert reached_by(losses["flow"], head) == reached_by(losses["token"], head) == shared
    head.actor_classifier.weight.data.zero_()
    assert reached_by(head.losses(batch)["clip"], head) == group | {"actor_classifier"}
    head, batch = small_flaming(group_path=group_path, stop_gradient=False)
    head.actor_classifier.weight.data.zero_()
    assert reached_by(head.losses(batch)["clip"], head) == shared | group | {"actor_classifier", "frame_relations"}


@torch.no_grad()
@pytest.mark.parametrize(
    ("blocks", "chosen"), [("all", range(6)), ("first-half", range(3)), ("second-half", range(3, 6))]
)
def test_the_total_weighs_each_clips_flow_loss_by_its_doubt(blocks, chosen):
    head, batch = small_flaming(blocks=6, guided_blocks=blocks, guided_tokens=4, flow_weight=1, flow_by_doubt=True)
    losses, attention = head.eval().losses(batch), head.encode(batch)[1]
    rows = flow_loss(attention[chosen][:, :, :, :4].mean(3), F.avg_pool2d(batch["flow"], 4), "contrastive", 0.5)
    assert losses["flow"] == pytest.approx(float(((1 - head.predict(batch).amax(1)) * rows.mean(1)).mean()), rel=1e-5)
    assert head.loss(batch, 0) == pytest.approx(float(sum(losses[name] for name in ("clip", "frame", "token", "flow"))))


@torch.no_grad()
def test_a_cached_stage_and_pixels_lead_to_the_same_last_maps(tmp_path):
    network = timm.create_model("resnet18", zero_init_last=False).eval()
    torch.save(network.state_dict(), "weights.pth")
    pixels = torch.randint(256, (2, 64, 96, 3), dtype=torch.uint8)
    normalised = (pixels / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    stages = network.forward_intermediates(normalised.movedim(-1, 1), intermediates_only=True)
    for stage, frames in [("layer2", stages[-3]), ("layer3", stages[-2]), ("last", stages[-1]), ("layer3", pixels)]:
        trunk = Trunk(Maps(stage=stage, weights="weights.pth"), frames.shape[1], frames is pixels, 0).eval()
        trunk.load_pretrained()
        assert relative_error(trunk(frames[None])[0], stages[-1].movedim(1, -1)) < 1e-5


def labelled(truth, guess, groups=None, merged=None):
    task = LabelTask([UsedRow("", "train", name, None, Source(""), (merged or {}).get(name)) for name in "abc"])
    pairs = zip(truth, groups or [None] * len(truth), strict=True)
    examples = [
        Example(str(n), "test", None, task.encode(name), {}, name, group) for n, (name, group) in enumerate(pairs)
    ]
    return task, examples, np.eye(3)[["abc".index(name) for name in guess]]


def label_metrics(*arguments, **options):
    return metrics_of(*labelled(*arguments, **options))


def test_label_metrics_follow_their_definitions():
    truth, guess = list("aaaaaabbbccz"), list("aaaabcbbaccc")
    metrics = label_metrics(truth, guess, merged={"a": "ab", "b": "ab"})
    assert metrics["mca"] == pytest.approx(100 * sklearn.metrics.accuracy_score(truth, guess))
    assert metrics["mpca"] == pytest.approx(100 * sklearn.metrics.balanced_accuracy_score(truth, guess))
    assert metrics["merged_mca"] == pytest.approx(100 * 10 / 12)
    assert metrics["confusion"] == {
        "labels": list("abcz"),
        "counts": sklearn.metrics.confusion_matrix(truth, guess).tolist(),
    }
    for found, right, clips in [(metrics["mca_ci"], 8, 12), (metrics["per_class"]["b"]["recall_ci"], 2, 3)]:
        assert found == pytest.approx(
            100 * np.array(scipy.stats.binomtest(right, clips).proportion_ci(method="wilson"))
        )
    assert label_metrics("aa", "ab")["mpca"] == 50  # over the classes that occur


def test_intervals_stay_open_when_all_are_right_and_widen_when_groups_fail_together():
    assert label_metrics("abc" * 8, "abc" * 8)["mca_ci"] == pytest.approx([86.2, 100], abs=0.1)
    alone, grouped = (label_metrics("a" * 24, "a" * 12 + "b" * 12, groups) for groups in (None, sorted("wxyz" * 6)))
    assert np.ptp(grouped["mca_ci"]) > 1.8 * np.ptp(alone["mca_ci"])


def test_a_few_more_right_answers_are_not_called_a_win():
    for wins, clear in [(3, False), (8, True)]:
        task, examples, head = labelled("a" * 24, "a" * 24)
        gain = metrics_of(task, examples, head, labelled("a" * 24, "b" * wins + "a" * (24 - wins))[2])
        assert gain["mca_gain"] == pytest.approx(100 * wins / 24)
        assert (gain["mca_gain_ci"][0] > 0) == clear
