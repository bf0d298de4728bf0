"""Kills at random moments. After each, the same command must end as if nothing had happened."""

import random
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from cache.files import TEMPORARY
from data_manifests.table import write_table

EXAMPLES = Path(__file__).parents[1] / "examples"
EXTRACT = ["pipe", "extract", "grid", "flow", "--set", "flow.model=dis", "--frames", "all", "--size", "64x96"]
EXTRACT += ["--plugin", str(EXAMPLES / "own_extractor.py")]
TRAIN = ["heads", "train", "usdl", "--backbone", "grid", "--epochs", "150"]


def kills(shared: Path, folder: Path, times: int = 25) -> Iterator[str]:
    videos = sorted((shared / "data" / "ut_interaction" / "set1").iterdir())[:16]
    write_table(
        folder / "manifest.csv", ["video", "score"], [(str(video), score) for score, video in enumerate(videos)]
    )
    for words, made in ((EXTRACT, "feature_cache"), (TRAIN, "runs")):
        yield f"{words[0]} {words[1]}: {killed_and_finished(folder, words, folder / made, times)} kills, all made good"


def killed_and_finished(folder: Path, words: list[str], made: Path, times: int) -> int:
    """The moments lie between the command's first file and its last. Returns how many kills came in time."""
    rng, killed = random.Random(0), 0
    process = _start(folder, words, made)
    started = time.monotonic()
    assert process.wait() == 0
    working, expected = time.monotonic() - started, _contents(made)
    while killed < times:
        shutil.rmtree(made)
        process = _start(folder, words, made)
        time.sleep(rng.uniform(0, working))
        process.kill()
        if process.wait() == 0 or any(made.glob("*/metrics.json")):  # too late: a finished run would get a second
            continue
        killed += 1
        assert _start(folder, words, made).wait() == 0
        assert _contents(made) == expected
        assert not [path for path in made.rglob("*") if TEMPORARY.fullmatch(path.name)]
        assert not strays(folder)
    return killed


def strays(folder: Path) -> list[int]:
    """On Linux, the decoding processes that were started from this folder."""
    return [int(each.name) for each in Path("/proc").glob("[0-9]*") if _is_decoder(each, folder)]


def _is_decoder(process: Path, folder: Path) -> bool:
    try:
        return b"video.worker" in (process / "cmdline").read_bytes() and (process / "cwd").resolve() == folder.resolve()
    except OSError:
        return False


def _start(folder: Path, words: list[str], made: Path) -> subprocess.Popen:
    program = str(Path(sys.executable).with_name(words[0]))
    process = subprocess.Popen([program, *words[1:]], cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while not made.exists() and process.poll() is None:
        time.sleep(0.002)
    return process


def _contents(made: Path) -> dict[Path, bytes]:
    """But for the files that hold a date, or that only save time."""
    files = [path for path in made.rglob("*") if path.is_file() and path.parent.name not in ("records", "digests")]
    return {path: path.read_bytes() for path in files}
