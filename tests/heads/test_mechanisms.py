"""The papers' own ideas, each on generated features where nothing else can find the planted cause."""

from pathlib import Path

import numpy as np

from tests.imported import splits
from tests.runs import saved, store
from tests.support import succeed, write_manifest


def write_rows(column, targets, train):
    for number in range(len(targets)):
        Path(f"{number}.mp4").write_text(f"never decoded {number}")
    parts = splits(train, 0, len(targets) - train)
    write_manifest(
        "manifest.csv", f"video,{column},split", *(f"{n}.mp4,{targets[n]},{parts[n]}" for n in range(len(parts)))
    )


def test_goat_beats_usdl_where_only_the_actors_relations_tell_which_moments_count():
    """Every moment has a quality. The score is that of the one moment when the same four actors stand together."""
    videos, moments = 260, 8
    rng = np.random.default_rng(0)
    quality, counted = rng.normal(size=(videos, moments)), rng.integers(moments, size=videos)
    looks, direction = rng.normal(size=(4, 16)), rng.normal(size=32)
    corners = np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]])

    def clips(number, rng):
        return {"features": (np.outer(quality[number], direction) + rng.normal(size=(moments, 32))).astype("f2")}

    def actors(number, rng):
        centres = 0.5 + corners * np.where(np.arange(moments) == counted[number], 0.05, 0.3)[:, None, None]
        return {
            "features": (looks + rng.normal(0, 0.2, (moments, 4, 16))).astype("f2"),
            "boxes": np.concatenate([centres - 0.04, centres + 0.04], axis=-1).astype("f4"),
            "valid": np.ones((moments, 4), bool),
        }

    write_rows("score", (50 + 12 * quality[np.arange(videos), counted]).round(2), train=200)
    store("clips", clips)
    store("actors", actors)
    small = "--preset logo --set width=32 --set graphs=2 --set relation_width=16 --set layers=2 --set heads=2"
    quicker = "--lr 0.002 --batch-size 16 --set weight_decay=0 --epochs 25"
    for head in ("goat", "usdl"):
        succeed(f"heads train {head} --backbone clips {small} {quicker} --out {head}")
    assert "goat beats usdl" in succeed("heads compare goat usdl").stdout
    assert saved("goat", "metrics")["test"]["spearman"] > 0.8


def test_the_flow_loss_helps_where_still_distractors_hide_the_moving_cue():
    """One moving cell shows the class. Still ones show classes at random, and more strongly."""
    clips, frames, cells = 144, 4, 12

    def places(number):
        order = np.random.default_rng([1, number]).permutation(cells)
        return order[:frames], order[frames:]

    def maps(number, rng):
        moving, still = places(number)
        shown = rng.normal(0, 0.5, (frames, cells, 24))
        shown[:, still] += rng.normal(0, 1.5, (len(still), 24)) * (np.arange(24) != 3)
        shown[:, still, rng.integers(3, size=len(still))] += 4
        shown[np.arange(frames), moving] += 3 * np.eye(24)[number % 3] + 3 * np.eye(24)[3]
        return {"maps": shown.swapaxes(1, 2).reshape(frames, 24, 3, 4).astype("f2")}

    def flow(number, rng):
        return {"magnitude": np.eye(cells)[places(number)[0]].reshape(frames, 3, 4).astype("f2")}

    write_rows("label", [f"class {number % 3}" for number in range(clips)], train=36)
    store("grid", maps)
    store("flow", flow)
    small = "--set width=32 --set feedforward=32 --set frames=4 --set motion_blocks=0 --set precision=exact"
    plain = "--set linear_start=false --set centring=0 --lr 0.003 --epochs 20"
    for name, loss in {"guided": "contrastive", "unguided": "off"}.items():
        succeed(f"heads train flaming --backbone grid {small} {plain} --set flow_loss={loss} --out {name}")
    assert "guided beats unguided" in succeed("heads compare guided unguided").stdout
