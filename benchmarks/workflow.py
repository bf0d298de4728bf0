"""An analyst's commands, from annotated matches to clips, on short recordings and on long ones.

The features and boxes are imported, so that no network's time hides the rest.
"""

import contextlib
import io
import pickle
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.measuring import command, seconds
from benchmarks.scale import repeated
from data_manifests.annotations.formats import WRITERS
from data_manifests.segments import Segment
from heads.cli import app as heads_app
from pipeline.cli import app as pipe_app

MATCHES, MINUTES = 4, (1, 10)
ROWS_A_SECOND, WIDTH = 2.5, 1024
EVENT_SECONDS, EVENT_EVERY = 3, 40
PLAYERS = 10
COMMANDS = [
    "pipe manifest matches",
    f"pipe import rows rows.npz --fps {ROWS_A_SECOND}",
    "heads train auto --backbone rows --out run",
    "heads eval run",
    "heads report run",
    "heads predict run --manifest one.csv --features rows.npz --out events.eaf",
    "heads predict run --manifest one.csv --cut clips",
    "heads predict run --manifest one.csv --overlay overlay.mp4",
    "heads review run",
    "pipe search --like matches/0@21 --backbone rows --sheet sheet.png",
    "pipe import boxes boxes.pkl --fps 25 --manifest one.csv",
    "pipe extract-group --manifest one.csv",
    "pipe export tracks --manifest one.csv --out tracks.csv",
    "pipe show group matches/0 --manifest one.csv --out group.png",
]
APPS = {"pipe": pipe_app, "heads": heads_app}


def workflow(shared: Path, folder: Path) -> Iterator[str]:
    """From Python, the libraries are imported already: a first pass on the short recordings is not counted."""
    for minutes in MINUTES:
        _write_inputs(folder / f"inputs-{minutes}", minutes)
    _timed(folder / f"inputs-{MINUTES[0]}", from_python=True)
    columns = [
        _timed(folder / f"inputs-{minutes}", from_python) for minutes in MINUTES for from_python in (False, True)
    ]
    for line, *times in zip(COMMANDS, *columns, strict=True):
        yield f"| `{line}` | {' | '.join(f'{each:.1f} s' for each in times)} |"


def _timed(inputs: Path, from_python: bool) -> list[float]:
    folder = inputs.with_name("work")
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(inputs, folder)
    run = _in_this_process if from_python else command
    return [run(folder, *line.split()) for line in COMMANDS]


def _in_this_process(folder: Path, program: str, *arguments: str) -> float:
    def call() -> None:
        if APPS[program](list(arguments), standalone_mode=False):
            raise RuntimeError(printed.getvalue())

    printed = io.StringIO()
    with contextlib.chdir(folder), contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
        return seconds(call)


def _write_inputs(folder: Path, minutes: int) -> None:
    (folder / "matches").mkdir(parents=True)
    rng = np.random.default_rng(0)
    signature = rng.normal(size=WIDTH) / 3
    times = (np.arange(60 * minutes * ROWS_A_SECOND) + 0.5) / ROWS_A_SECOND
    starts = np.arange(EVENT_EVERY / 2, 60 * minutes, EVENT_EVERY).tolist()
    events = [Segment(start, start + EVENT_SECONDS, "goal") for start in starts]
    in_event = (times - EVENT_EVERY / 2) % EVENT_EVERY < EVENT_SECONDS
    features = {}
    for match in range(MATCHES):
        video = repeated(folder / f"{match}.mp4", (360, 640), 250, 6 * minutes, seed=match)
        video = video.rename(folder / "matches" / video.name)
        annotations = video.with_suffix(".eaf")
        annotations.write_text(WRITERS[".eaf"](events, video, annotations), encoding="utf-8")
        rows = rng.normal(size=(len(times), WIDTH)) + in_event[:, None] * signature
        features[str(match)] = rows.astype(np.float16)
    np.savez(folder / "rows.npz", **features)
    (folder / "one.csv").write_text("video\nmatches/0.mp4\n")
    line = np.array([[(place + 0.5) / PLAYERS, 0.5, 0.06, 0.3] for place in range(PLAYERS)])
    people = {"boxes": line, "box_label": ["person"] * PLAYERS}
    boxes = {("0", f"{25 * half // 2 + 6:06d}"): people for half in range(120 * minutes)}
    (folder / "boxes.pkl").write_bytes(pickle.dumps(boxes))
