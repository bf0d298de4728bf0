"""The whole job on generated videos."""

import logging
import shlex
from pathlib import Path

import numpy as np

from cache.files import file_names
from cache.store import Cache
from cache.view import CacheView
from data_manifests import InputError, read_manifest
from data_manifests.errors import bullet_list
from data_manifests.table import write_table
from heads.demo.videos import TEAM_SIZE, write_routine
from heads.experiment import train
from heads.runs import Run
from pipeline.extraction import extract
from pipeline.extractors import Actors, Swin, actors, boxes, swin

log = logging.getLogger("groupact")
VIDEOS = {"train": 36, "val": 6, "test": 18}
JUDGE_NOISE = 3.0  # points
MARKER = "README.txt"
ABOUT = "Made by `heads demo`. The videos are drawn by a program, and the scores come from a formula.\n"
MODELS = f"""The demo uses three models from the Hugging Face hub, about 380 MB in all:
  clip features   {swin.IMAGENET["swin-t"].repo}, inflated to video
  person boxes    {boxes.DETR.repo}
  actor features  {actors.INCEPTION.repo}"""


def run_demo(folder: Path, cache: Path | None = None, device: str | None = None) -> Run:
    log.info(f"{MODELS}\n\n1/3 Drawing {sum(VIDEOS.values())} videos of {TEAM_SIZE} dancers in {folder / 'videos'}.")
    log.info("    The more of them keep to the routine, the higher the score.")
    view = CacheView(read_manifest(write_data_set(folder)), Cache(cache or folder / "feature_cache"))

    log.info("2/3 Extracting clip and actor features into the cache.")
    extractors = {"swin": Swin(model="swin-t", weights="imagenet", clips=2), "actors": Actors(clips=2)}
    summary = extract(view, extractors, device=device)
    if summary.failures:
        raise InputError(f"Delete {folder} and run the demo again:\n{bullet_list(list(summary.failures.values()))}")
    log.info("\n".join(map(str, summary.stages)))

    log.info("3/3 Training GOAT from the cache.")
    handles = {each.features.name: each.features.handle for each in summary.stages}
    return train(view, "goat", handles["swin"], actors=handles["actors"], runs_folder=folder / "runs", device=device)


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
            in_routine = number % (TEAM_SIZE + 1)
            write_routine(folder / video, in_routine, rng)
            rows.append((video, round(40 + 50 * in_routine / TEAM_SIZE + rng.normal(0, JUDGE_NOISE), 1), split))
    write_table(folder / "manifest.csv", ["video", "score", "split"], rows)
    return folder / "manifest.csv"


def next_steps(folder: Path, cache: Path | None, run: Run) -> str:
    own_cache = f"\n  export GROUPACT_CACHE={shlex.quote(str(cache.absolute()))}" if cache else ""
    own_run = run.path.relative_to(folder).as_posix()
    other_run = own_run.replace(run.head, "ridge")
    return f"""Try next (after `make demo`, first run `source .venv/bin/activate`):
  cd {shlex.quote(str(folder))}{own_cache}
  heads predict {own_run} videos/test03.mp4 --overlay scored.mp4
  heads train ridge --backbone swin --out {other_run}
  heads compare {own_run} {other_run}
  pipe status
For your own videos, start with `pipe manifest FOLDER` and fill in the scores."""
