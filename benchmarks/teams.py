"""The group's measures against a known truth: trained on the generated teams, and untrained on harder variants."""

import csv
import runpy
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import av
import cv2
import numpy as np
from scipy.stats import spearmanr

from benchmarks.measuring import seeded_or_real_weights
from cache.features import open_view
from cache.view import CacheView
from data_manifests.table import write_table
from heads.experiment import train
from pipeline.extraction import extract
from pipeline.extractors import I3D, Group
from pipeline.people.geometry import centres, distances
from pipeline.people.measure_names import MEASURES

SEED = 7  # the measures were developed on seed 0
VARIANTS = ("still camera", "pan", "zoom", "circle", "crossing", "bystanders")
VIDEOS, FRAMES, FPS = 12, 100, 25
SIZE, TILE = np.array([800, 450]), np.array([70, 140])


def teams(shared: Path, folder: Path) -> Iterator[str]:
    runpy.run_path(str(shared / "tools" / "make_teams.py"))["main"](folder, SEED)
    view = open_view(folder / "manifest.csv", folder / "cache")
    extract(view, {"i3d": I3D(weights=str(seeded_or_real_weights(shared, "i3d"))), "group": Group()})
    for backbone in ("i3d", "i3d+group"):
        for target in ("score", "formation"):
            run = train(view, "goat", backbone, actors="tracks", target=target, runs_folder=folder, report=False)
            yield f"{backbone}, {target}: " + ", ".join(
                "{} {:.2f} ({:.2f} to {:.2f})".format(name, each["spearman"], *each["spearman_ci"])
                for name, each in (("goat", run.metrics["test"]), ("ridge", run.metrics["baseline"]))
            )
    people = defaultdict(list)
    with (folder / "people.csv").open() as file:
        for line in csv.DictReader(file):
            people[line["id"]].append([float(line[name]) for name in ("delay_seconds", "x", "y")])
    truths = {id: np.array(lines) for id, lines in people.items()}
    found = [_delays(view, id, np.tile(truth[:, 1:], (FRAMES, 1, 1)))[0] for id, truth in truths.items()]
    yield f"delays of all people: {_spearman(np.concatenate(found), np.vstack(list(truths.values()))[:, 0])}"


def variants(shared: Path, folder: Path) -> Iterator[str]:
    """Every variant has the same dancers, delays and offsets."""
    maker = runpy.run_path(str(shared / "tools" / "make_teams.py"))
    clips = sorted((shared / "data" / "ut_interaction").glob("set*/*.avi"))
    for variant in VARIANTS:
        rng = np.random.default_rng(SEED)
        truths = {}
        for number in range(VIDEOS):
            dancer, other = (maker["busier_half"](clips[each]) for each in rng.choice(len(clips), 2, replace=False))
            delays = (rng.uniform(-1, 1, 6) * rng.uniform(0, 8)).round().astype(int)
            offsets = rng.uniform(-1, 1, (6, 2)) * rng.uniform(0, 1) * [10, 26]
            places = _write(folder / variant / f"{number}.mp4", variant, dancer, other, delays, offsets)
            truths[str(number)] = (delays / FPS, np.sqrt(offsets.var(axis=0).sum()), places)
        write_table(folder / variant / "manifest.csv", ["video"], [[f"{id}.mp4"] for id in truths])
        view = open_view(folder / variant / "manifest.csv", folder / "cache")
        extract(view, {"group": Group()})
        yield _row(variant, view, truths)


def _row(variant: str, view: CacheView, truths: dict[str, tuple]) -> str:
    means = np.array([view.read(view.require("group"), id)["features"].mean(axis=0) for id in truths])
    measured = dict(zip(MEASURES, means.T, strict=True))
    delays, strays, places = zip(*truths.values(), strict=True)
    found, kept = zip(*(_delays(view, id, own) for id, own in zip(truths, places, strict=True)), strict=True)
    cells = [
        _spearman(measured["delay_spread"], np.std(delays, axis=1)),
        _spearman(np.concatenate(found), np.concatenate([each - np.median(each) for each in delays])),
        _spearman(measured["off_formation"], np.array(strays)),
        f"{np.median(measured['count']):.1f}",
        f"{np.mean(kept):.0%}",
    ]
    return f"| {variant} | {' | '.join(cells)} |"


def _spearman(found: np.ndarray, true: np.ndarray) -> str:
    return f"{spearmanr(found, true).statistic:.2f}"


def _delays(view: CacheView, id: str, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each of (frames, dancers, 2): the delay, or zero; and whether they end with their first number."""
    tracks = view.read(view.require("tracks"), id)
    true = places[(tracks["times"][:, 0] * FPS).round().astype(int)]
    apart = np.array([distances(*pair) for pair in zip(true, centres(tracks["boxes"]), strict=True)])
    nearest = np.where(tracks["valid"][:, None], apart, np.inf).argmin(axis=2)
    persons = np.take_along_axis(tracks["person"], nearest, axis=1)
    delays = np.take_along_axis(tracks["delay"], nearest, axis=1).astype(float)
    return np.median(delays, axis=0), (persons[0] == persons[-1]) & (persons[0] > 0)


def _write(
    path: Path, variant: str, dancer: np.ndarray, other: np.ndarray, delays: np.ndarray, offsets: np.ndarray
) -> np.ndarray:
    """Returns the dancers' centres in each frame, in 0..1."""
    grain = cv2.GaussianBlur(np.random.default_rng(0).normal(0, 60, (*SIZE[::-1], 1)), (0, 0), 2)
    ground = (np.median(dancer[0], axis=(0, 1)) + grain[..., None]).clip(0, 255).astype(np.uint8)
    path.parent.mkdir(exist_ok=True)
    seen = []
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", FPS, {"preset": "veryfast", "crf": "20"})
        stream.width, stream.height = SIZE.tolist()
        for number in range(FRAMES):
            progress = number / (FRAMES - 1)
            places = _places(variant, progress) + offsets
            tiles = [(dancer[(number - delay) % len(dancer)], at) for delay, at in zip(delays, places, strict=True)]
            if variant == "bystanders":  # two watch from the back, and one walks past in front
                tiles += [(other[0], [250, 75]), (other[-1], [600, 75])]
                tiles.append((other[number % len(other)], [-50 + 2000 * (progress - 0.25), 375]))
            picture = ground.copy()
            for tile, place in sorted(tiles, key=lambda each: each[1][1]):
                scale = TILE / tile.shape[1::-1]
                onto = np.column_stack([np.diag(scale), place - TILE / 2])
                cv2.warpAffine(tile, onto, SIZE.tolist(), picture, borderMode=cv2.BORDER_TRANSPARENT)
            zoom = 0.75 + 0.45 * progress if variant == "zoom" else 1
            pan = [90 * np.sin(2 * np.pi * progress) if variant == "pan" else 0, 0]
            camera = np.column_stack([zoom * np.eye(2), SIZE / 2 * (1 - zoom) + pan])
            empty = cv2.warpAffine(ground, camera, SIZE.tolist(), borderMode=cv2.BORDER_WRAP)
            cv2.warpAffine(picture, camera, SIZE.tolist(), empty, borderMode=cv2.BORDER_TRANSPARENT)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(empty, "rgb24")))
            seen.append((zoom * places + camera[:, 2]) / SIZE)
        container.mux(stream.encode())
    return np.array(seen)


def _places(variant: str, progress: float) -> np.ndarray:
    line = np.column_stack([np.linspace(150, 650, 6), np.full(6, 245)])
    if variant == "circle":  # it turns by a sixth
        angles = 2 * np.pi * (np.arange(6) + progress) / 6
        return SIZE / 2 + np.column_stack([300 * np.cos(angles), 110 * np.sin(angles)])
    if variant == "crossing":  # neighbours, who look the same, change places
        return line + np.outer([1, -1] * 3, [100 * progress, 20 * np.sin(np.pi * progress)])
    return line
