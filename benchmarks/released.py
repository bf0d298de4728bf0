"""Whole training runs at the defaults, beside those of the first release. It needs the repository's history."""

import json
import subprocess
import sys
import tarfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.measuring import command, seconds

RELEASE = "20338c6"
PACKAGES = {"pipe": "pipeline", "heads": "heads"}


def released(shared: Path, folder: Path) -> Iterator[str]:
    """The release makes the caches, since both versions can read those."""
    code = _exported(folder)
    gtea = shared / "data" / "gtea" / "fold1"
    _as_released(code, folder, "pipe", "manifest", gtea, "--format", "mstcn")
    _as_released(code, folder, "pipe", "import", "features", gtea / "features", "--channels-first", "--fps", 25)
    clips = ("--manifest", shared / "data" / "ut_interaction" / "manifest.csv")
    _as_released(code, folder, "pipe", "extract", "maps", "flow", "--set", "flow.model=dis", *clips)
    runs = dict.fromkeys(("mstcn", "asformer", "asrf", "sstda"), ("f1_50", "--backbone", "features"))
    runs["flaming"] = ("mca", "--backbone", "resnet18", *clips)

    times = {}
    for version, run in {"then": partial(_as_released, code), "now": command}.items():
        for head, (_, *arguments) in runs.items():
            times[head, version] = run(folder, "heads", "train", head, *arguments, "--out", f"{head}-{version}")
    for head, (metric, *_) in runs.items():
        then, now = (
            f"{times[head, version]:.0f} s, {_test_figure(folder / f'{head}-{version}', metric):.1f}"
            for version in ("then", "now")
        )
        yield f"| `{head}` | {then} | {now} | {times[head, 'then'] / times[head, 'now']:.1f} |"


def _exported(folder: Path) -> Path:
    archive = folder / "release.tar"
    subprocess.run(["git", "archive", "--output", archive, RELEASE], cwd=Path(__file__).parents[1], check=True)
    with tarfile.open(archive) as files:
        files.extractall(folder / "release", filter="data")
    return folder / "release"


def _as_released(code: Path, folder: Path, program: str, *arguments: object) -> float:
    start = f"import sys; sys.path.insert(0, {str(code)!r}); from {PACKAGES[program]}.cli import main; main()"
    words = [sys.executable, "-c", start, *map(str, arguments)]
    return seconds(lambda: subprocess.run(words, cwd=folder, check=True, capture_output=True))


def _test_figure(run: Path, metric: str) -> float:
    return json.loads((run / "metrics.json").read_bytes())["test"][metric]
