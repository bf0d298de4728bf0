"""The heads' networks and the score metrics against plain forms of their formulas."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.stats
import torch
import torch.nn.functional as F
from sklearn.linear_model import Ridge as PlainRidge
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

from cache.recipe import Source
from heads.data.examples import Example, batches
from heads.data.joining import join_by_time, mean_features
from heads.data.used_rows import UsedRow
from heads.models.base import Training
from heads.models.goat import RelationGraph, TemporalFusion
from heads.models.linear import PENALTIES_PER_FEATURE
from heads.models.score import tsa
from heads.models.score.action_net import AttentionStream
from heads.models.score.core import Core, CoreSettings, Tree
from heads.models.score.ridge import Ridge
from heads.models.score.usdl import Usdl, UsdlSettings
from heads.tasks.score import ScoreTask
from heads.training.choices import Choices
from heads.training.schedules import learning_rate
from tests.runs import metrics_of

WIDTHS = {"mean": 12, "clips": 12, "actors.features": 6, "categories": 1}
TASK = ScoreTask([UsedRow("", "train", score, None, Source("")) for score in (1, 2, 3)])
CPU = torch.device("cpu")


def timed(centres, **arrays):
    return {**arrays, "times": np.add.outer(np.asarray(centres, float), [-0.1, 0.1])}


def random_examples(lengths, seed=0):
    rng, examples = np.random.default_rng(seed), []
    for length in lengths:
        keys = length // 2 + 1
        actors = {
            "features": rng.normal(size=(keys, 4, 6)),
            "boxes": rng.random((keys, 4, 4)),
            "valid": rng.random((keys, 4)) < 0.6,
        }
        clips = rng.normal(size=(length, 12)).astype(np.float32)
        entries = {"backbone": timed(range(length), features=clips), "actors": timed(np.arange(keys) * 2, **actors)}
        inputs = mean_features(entries) | join_by_time(entries, None)
        examples.append(
            Example("", "train", None, 50 + 20 * float(clips[:, 0].mean()), inputs | {"category": np.zeros(1, int)})
        )
    return examples


def parameters(module):
    return sum(parameter.numel() for parameter in module.parameters())


def test_inputs_are_joined_by_time_and_long_videos_averaged_down():
    clips = timed(range(6), features=np.arange(6, dtype=np.float16)[:, None])
    actors = timed([-9, 0.2, 4.1, 4.6], features=np.array([90, 10, 41, 46]))
    inputs = join_by_time({"backbone": clips, "actors": actors}, None)
    assert inputs["actors.features"][inputs["actors.row"]].tolist() == [10, 10, 10, 41, 41, 46]
    inputs = join_by_time({"backbone": clips, "actors": actors}, most_steps=2)
    assert inputs["clips"].ravel().tolist() == [1, 4]
    assert inputs["actors.features"][inputs["actors.row"]].tolist() == [10, 41]


def built(head, widths, preset=None, **options):
    choices = Choices.of(head, preset, options)
    return choices.head_type(choices.settings(), widths)


def test_the_logo_presets_have_the_sizes_of_the_paper():
    widths = {"clips": 1024, "actors.features": 26_400, "categories": 2, "maps": 1024}
    with torch.device("meta"):
        goat, swin = built("goat", widths, "logo", norm="clips"), built("usdl", {"clips": 1536}, "logo")
        core, parts = built("core", widths, "logo"), built("tsa", widths, "logo")
        action_net = built("action-net", widths | {"actors.features": 2048}, "logo")
    sizes = [
        (goat.encoder.embed_actors, 27_036_672),
        (goat.encoder.graph, 25_206_784),
        (goat.encoder.fusion, 14_690_528),
        (goat.encoder.adapter, 0),
        (goat.regressor, 308_325),
        (swin.encoder.adapter, 1_573_888),
        (core, 2_510_382),
        (parts.transitions, 128_846),
        (parts.decoder, 149_760),
        (parts.regressor, 33_153),
        (parts, 128_846 + 149_760 + 33_153),
        (action_net, 3_542_787),
    ]
    assert [parameters(module) for module, _ in sizes] == [size for _, size in sizes]


def test_schedules_follow_their_definitions():
    cosine, steps, plateau = (Training(lr=1, epochs=300, schedule=each) for each in ("cosine", "steps", "plateau"))
    assert learning_rate(cosine, [0.0] * 149, 1.0) == pytest.approx(0.5)
    assert [learning_rate(steps, [0.0] * done) for done in (199, 200, 250)] == pytest.approx([1, 0.1, 0.01])
    optimiser = torch.optim.SGD([torch.zeros(1)], lr=1)
    reference = torch.optim.lr_scheduler.ReduceLROnPlateau(optimiser, factor=0.5, patience=3)
    losses = np.random.default_rng(0).random(30).tolist()
    for done, loss in enumerate(losses, 1):
        reference.step(loss)
        assert learning_rate(plateau, losses[:done]) == optimiser.param_groups[0]["lr"]


@torch.no_grad()
def test_the_tree_equals_one_path_at_a_time():
    tree, pairs = Tree(5, 4, depth=3), torch.randn(6, 5)
    log_probabilities, outputs = tree(pairs)
    for leaf in range(4):
        features, total, node = tree.root(pairs).relu(), 0, 0
        for level, branch in zip(tree.levels, (leaf // 2, leaf % 2), strict=True):
            out = features @ level.weight[node] + level.bias[node]
            total += out[:, :2].log_softmax(1)[:, branch]
            features, node = out[:, 2:].relu().chunk(2, 1)[branch], 2 * node + branch
        torch.testing.assert_close(log_probabilities[:, leaf], total)
        torch.testing.assert_close(
            outputs[:, leaf], (features @ tree.leaves.weight[leaf] + tree.leaves.bias[leaf])[:, 0]
        )


def test_cores_leaves_share_the_training_pairs_and_partners_are_never_the_query():
    train, core = random_examples([3] * 30), Core(CoreSettings(linear_start=False), WIDTHS)
    core.prepare(train)
    differences = (core.wanted[:, None] - core.wanted)[~torch.eye(30, dtype=torch.bool)]
    leaves, places = core.leaf_of(differences)
    assert np.ptp(leaves.bincount().numpy()) <= 2
    torch.testing.assert_close(core.edges[leaves] + core.edges.diff()[leaves] * places, differences)
    assert core.edges[-1] == pytest.approx(70)
    assert core.leaf_of(torch.tensor([0, core.edges[9], -core.edges[9], -999]))[0].tolist() == [8, 9, 6, 0]
    for _ in range(20):
        queries, partners = core.with_partners(next(batches(train, 30, CPU)))["index"].chunk(2)
        assert (queries != partners).all()


def test_tsa_cuts_at_the_second_and_the_last_new_label_and_interpolates_each_part():
    assert tsa.true_cuts(list("aaabbacccb")) == (3, 6)
    series = torch.randn(96, 4)
    parts = tsa.part_weights(torch.tensor([[7, 60]]))[0] @ series
    for found, rows in zip(parts, series.tensor_split([7, 60]), strict=True):
        torch.testing.assert_close(found, F.interpolate(rows.T[None], 5, mode="linear", align_corners=True)[0].T)


@torch.no_grad()
def test_goat_in_tsa_keeps_to_each_chunk():
    encoder = built("tsa", WIDTHS, guide="self").encoder.eval()
    batch = next(batches(random_examples([27]), 1, CPU))
    before = encoder(batch)
    batch["clips"][0, 4] += 1
    assert (encoder(batch) != before).any(-1)[0].nonzero().ravel().tolist() == [3, 4, 5]


@torch.no_grad()
def test_an_action_net_stream_follows_its_formula():
    stream, rows = AttentionStream(6), torch.randn(7, 6)
    links = (-(torch.arange(7.0)[:, None] - torch.arange(7.0)).abs()).exp()
    scaled = links.sum(1).rsqrt().diag() @ links @ links.sum(1).rsqrt().diag()
    own = stream.embed(rows)
    joined = torch.cat([own, stream.context[1](scaled @ stream.context[0](scaled @ own).relu()).relu()], dim=1)
    expected = stream.attention(joined).softmax(0).T @ joined
    torch.testing.assert_close(stream(rows[None], torch.ones(1, 7, dtype=torch.bool)), expected)


@torch.no_grad()
def test_the_relation_graph_equals_one_graph_at_a_time_over_the_people_present():
    torch.manual_seed(0)
    graph = RelationGraph(width=8, graphs=3, relation_width=4, reach=0.4)
    for parameter in graph.parameters():
        parameter.normal_()
    actors, centres, valid = torch.randn(5, 6, 8), torch.rand(5, 6, 2), torch.rand(5, 6) < 0.7
    valid[0] = False
    found = graph(actors[valid], centres, valid)
    assert not found[0].any()
    for frame in range(1, 5):
        x, places = actors[frame, valid[frame]], centres[frame, valid[frame]]
        total = x.clone()
        for g in range(3):
            scores = graph.theta(x).chunk(3, 1)[g] @ graph.phi(x).chunk(3, 1)[g].T / 2
            scores[torch.cdist(places, places) > 0.4] = -torch.inf
            mixed = scores.softmax(1) @ x @ graph.transform.weight.chunk(3)[g].T
            total += F.layer_norm(mixed, (8,), graph.norm_weight[g], graph.norm_bias[g]).relu()
        torch.testing.assert_close(found[frame], total.mean(0), atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_temporal_fusion_equals_one_head_at_a_time():
    torch.manual_seed(0)
    fusion = TemporalFusion(8, 8, layers=3, heads=2)
    clips, guide = torch.randn(2, 7, 8)
    q, k, v = fusion.query(guide), fusion.key(guide), clips
    for layer in fusion.layers:
        q, k = layer.query(q), layer.key(k)
        parts = zip(q.chunk(2, 1), k.chunk(2, 1), v.chunk(2, 1), strict=True)
        v = layer.out(layer.norm(v + torch.cat([(a @ b.T / 2).softmax(1) @ c for a, b, c in parts], dim=1)))
    torch.testing.assert_close(fusion(clips[None], guide[None], torch.ones(1, 1, 7, dtype=torch.bool))[0], v)


@torch.no_grad()
@pytest.mark.parametrize("regressor", ["usdl", "core", "tsa", "action-net"])
def test_a_prediction_depends_on_the_actors_but_not_on_padding_or_empty_slots(regressor):
    torch.manual_seed(0)
    examples, goat = random_examples([3, 29, 1, 6]), built("goat", WIDTHS, regressor=regressor, linear_start=False)
    goat.prepare(examples)
    goat.eval()
    batch = next(batches(examples, 4, CPU))
    together = goat.predict(batch)
    torch.testing.assert_close(together, torch.cat([goat.predict(one) for one in batches(examples, 1, CPU)]))
    batch["actors.features"][~batch["actors.valid"]] = 99
    torch.testing.assert_close(goat.predict(batch), together)
    batch["actors.features"] *= -1
    assert not torch.equal(goat.predict(batch), together)


@torch.no_grad()
def test_the_usdl_loss_is_the_mean_kl_divergence_from_a_gaussian():
    head = Usdl(UsdlSettings(linear_start=False, scale_scores=False), WIDTHS).eval()
    batch = next(batches(random_examples([4, 4]), 2, CPU))
    target = scipy.stats.norm.pdf(np.arange(101), batch["target"].numpy()[:, None], 5)
    expected = scipy.stats.entropy(target, head._logits(batch).softmax(-1), axis=1).mean() / 101
    assert float(head.loss(batch, 0)) == pytest.approx(expected, rel=1e-4)


@torch.no_grad()
def test_untrained_goat_predicts_what_ridge_does():
    train, others = random_examples([5] * 20), next(batches(random_examples([2, 8], seed=1), 2, CPU))
    goat, ridge = Usdl(UsdlSettings(guide="group", start="linear"), WIDTHS).eval(), Ridge(Training(), WIDTHS)
    for head in (goat, ridge):
        head.prepare(train)
    torch.testing.assert_close(goat.predict(others), ridge.predict(others))


@pytest.mark.parametrize("sizes", [[1] * 15, [1, 2, 2, 3, 3, 4], [20, 15, 9, 1]])
def test_left_out_predictions_are_those_of_refitting_without_the_unit(sizes):
    units = np.repeat(range(len(sizes)), sizes)
    train = [
        replace(each, unit=f"unit {unit}") for each, unit in zip(random_examples([5] * len(units)), units, strict=True)
    ]
    ridge = Ridge(Training(), WIDTHS)
    ridge.prepare(train)
    left_out = ridge.left_out_predictions
    means, y = torch.from_numpy(np.stack([each.inputs["mean"] for each in train])), [each.target for each in train]
    x = ridge.linear.standardise(means).double().numpy()
    models = [PlainRidge(12 * penalty) for penalty in PENALTIES_PER_FEATURE]
    refitted = [cross_val_predict(model, x, y, groups=units, cv=LeaveOneGroupOut()) for model in models]
    best = np.square(np.subtract(refitted, y)).sum(axis=1).argmin()
    np.testing.assert_allclose(left_out, refitted[best], atol=1e-3)
    np.testing.assert_allclose(ridge.predict({"mean": means}), models[best].fit(x, y).predict(x), atol=1e-3)


def scored(truth, categories=None):
    return [
        Example(str(place), "test", category, score, {"category": np.array([0])}, score)
        for place, (score, category) in enumerate(zip(truth, categories or [None] * len(truth), strict=True))
    ]


def test_score_metrics_follow_their_definitions():
    rng = np.random.default_rng(0)
    truth = rng.integers(60, 80, 50).astype(float)
    guess = (truth + rng.normal(0, 5, 50)).round()
    metrics = metrics_of(TASK, scored(truth), guess)
    assert metrics["spearman"] == pytest.approx(scipy.stats.spearmanr(truth, guess).statistic)
    assert metrics["r_l2"] == pytest.approx(100 * np.mean(((guess - truth) / np.ptp(truth)) ** 2))
    reference = scipy.stats.bootstrap(
        (truth, guess),
        lambda a, b: scipy.stats.spearmanr(a, b).statistic,
        n_resamples=2000,
        paired=True,
        method="percentile",
        rng=1,
    )
    assert metrics["spearman_ci"] == pytest.approx(list(reference.confidence_interval), abs=0.04)
    assert metrics["r_l2_ci"][0] < metrics["r_l2"] < metrics["r_l2_ci"][1]
    assert metrics_of(TASK, scored(truth), np.ones(50))["spearman"] is None


def test_telling_categories_apart_does_not_pass_for_judging_them():
    truth, guess = [1, 2, 3, 4, 91, 92, 93, 94], np.array([2.0, 1, 4, 3, 93, 94, 91, 92])
    metrics = metrics_of(TASK, scored(truth, ["tech"] * 4 + ["free"] * 4), guess)
    assert metrics["spearman"] > 0.7
    assert metrics["spearman_by_category"] == {"free": -0.6, "tech": 0.6}
    assert metrics["spearman_fisher_mean"] == 0


def test_a_category_counts_in_the_fisher_mean_by_its_videos():
    truth, guess = [*range(23), *range(5), 0, 1], np.array([*range(1, 23), 0, 1.0, 0, 4, 3, 2, 0, 1])
    metrics = metrics_of(TASK, scored(truth, ["many"] * 23 + ["few"] * 5 + ["two"] * 2), guess)
    assert metrics["spearman_by_category"] == {"few": 0.5, "many": 0.75, "two": None}
    assert metrics["spearman_fisher_mean"] == pytest.approx(np.tanh(np.arctanh([0.75, 0.5]) @ [20, 2] / 22))


def test_two_models_that_rank_a_few_videos_alike_may_still_differ():
    low, high = metrics_of(TASK, scored(range(8)), np.array([1.0, 0, 2, 4, 3, 7, 5, 6]))["spearman_gain_ci"]
    assert low < -0.1 and high > 0.1
