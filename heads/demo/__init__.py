"""The whole job on generated videos."""

import logging
import shlex
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cache.files import file_names
from cache.store import Cache
from cache.view import CacheView
from data_manifests import InputError, read_manifest
from data_manifests.errors import bullet_list
from data_manifests.table import write_table
from heads.demo.videos import TEAM_SIZE, Routine
from heads.experiment import train
from heads.prediction import Answers, predict
from heads.results.comparison import Comparison, compare
from heads.runs import Run
from pipeline.extraction import extract
from pipeline.extractors import Group, Swin, boxes, swin

log = logging.getLogger("groupact")
VIDEOS = {"train": 30, "val": 6, "test": 16}
JUDGE_NOISE = 1.5  # points
MARKER = "README.txt"
ABOUT = "Made by `heads demo`. The videos are drawn by a program, and the scores come from a formula.\n"
MODELS = f"""The demo uses two models from the Hugging Face hub, about 280 MB in all:
  clip features   {swin.IMAGENET["swin-t"].repo}, inflated to video
  person boxes    {boxes.DETR.repo}"""


@dataclass(frozen=True)
class Demo:
    run: Run  # the one that sees the group
    comparison: Comparison  # of that with the one that does not
    prediction: Answers  # for the test video with the lowest score
    overlay: Path


def run_demo(folder: Path, cache: Path | None = None, device: str | None = None) -> Demo:
    log.info(f"{MODELS}\n\n1/4 Drawing {sum(VIDEOS.values())} videos of {TEAM_SIZE} dancers in {folder / 'videos'}.")
    log.info("    The more they are out of time and out of line, the lower the score.")
    view = CacheView(read_manifest(write_data_set(folder)), Cache(cache or folder / "feature_cache"))

    log.info("2/4 Extracting clip features, tracks and measures of the group into the cache.")
    extractors = {"swin": Swin(model="swin-t", weights="imagenet", clips=2), "group": Group()}
    summary = extract(view, extractors, device=device)
    if summary.failures:
        raise InputError(f"Delete {folder} and run the demo again:\n{bullet_list(list(summary.failures.values()))}")
    log.info("\n".join(map(str, summary.stages)))

    log.info("3/4 Training GOAT from the cache, with the group's measures and without.")
    handles = {each.features.name: each.features.handle for each in summary.stages}
    runs = [
        train(view, "goat", backbone, actors=handles["tracks"], runs_folder=folder / "runs", device=device)
        for backbone in (f"{handles['swin']}+{handles['group']}", handles["swin"])
    ]

    log.info("4/4 Scoring the worst test video, and drawing on it.")
    worst = min((row for row in view.manifest.rows if row.split == "test"), key=lambda row: row.score or 0)
    overlay = folder / "scored.mp4"
    video = view.manifest.video_path(worst)
    prediction = predict(runs[0].path, [video], overlay=overlay, cache=view.cache.root, device=device)
    return Demo(runs[0], compare([run.path for run in runs]), prediction, overlay)


def write_data_set(folder: Path) -> Path:
    marker = folder / MARKER
    if file_names(folder) and not (marker.is_file() and marker.read_bytes() == ABOUT.encode()):
        raise InputError(f"{folder} holds files that the demo did not make. Choose another folder with --out.")
    folder.mkdir(parents=True, exist_ok=True)
    marker.write_bytes(ABOUT.encode())
    rng = np.random.default_rng(0)
    rows = []
    for split, videos in VIDEOS.items():
        for number in range(videos):
            video = f"videos/{split}{number:02d}.mp4"
            routine = Routine.at_random(rng)
            routine.write(folder / video)
            rows.append((video, round(routine.score + rng.normal(0, JUDGE_NOISE), 1), split))
    write_table(folder / "manifest.csv", ["video", "score", "split"], rows)
    return folder / "manifest.csv"


def next_steps(folder: Path, cache: Path | None, run: Run) -> str:
    own_cache = f"\n  export GROUPACT_CACHE={shlex.quote(str(cache.absolute()))}" if cache else ""
    own_run = run.path.relative_to(folder).as_posix()
    other_run = own_run.replace(run.head, "ridge")
    return f"""Try next (after `make demo`, first run `source .venv/bin/activate`):
  cd {shlex.quote(str(folder))}{own_cache}
  heads predict {own_run} videos/test03.mp4 --overlay test03.mp4
  pipe show tracks videos/test03 --out tracks.png
  pipe export group --out group.csv
  heads train ridge --backbone swin+group --out {other_run}
  heads compare {own_run} {other_run}
For your own videos, start with `pipe manifest FOLDER` and fill in the scores."""
