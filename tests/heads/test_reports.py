"""report.html and `pipe show`."""

import html
import json
import os
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pipeline.pictures.drawing import flow_colours
from tests.runs import saved, store
from tests.scenes import LABELS
from tests.support import few_epochs, refuse, succeed, write_manifest

pytestmark = [pytest.mark.usefixtures("scenes"), pytest.mark.reports]


class Page(HTMLParser):
    def __init__(self, run):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(Path(run, "report.html").read_text(encoding="utf-8"))
        self.frames = sum(source.startswith("data:image/jpeg") for source in self.sources)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def actors(number, rng):
    corners = rng.uniform(0.3, 0.45, (2, 3, 2)).astype(np.float32)
    boxes = np.concatenate([corners, corners + 0.2], axis=-1)
    return {"features": rng.normal(size=(2, 3, 6)).astype(np.float16), "boxes": boxes, "valid": np.ones((2, 3), bool)}


def maps(number, rng):
    return {"maps": (rng.normal(size=(4, 8, 3, 4)) + np.eye(8)[number % 3, :, None, None]).astype(np.float16)}


SECTIONS = {
    "goat --backbone grid --set start=linear --set trust=1": [
        "Predicted against true",
        "GOAT's attention",
        "The actor graph",
        "How training went",
    ],
    "dfwsgar --backbone maps --set start=linear --set trust=0.25": [
        "What is taken for what",
        "t-SNE",
        "Motion (optical flow)",
        *LABELS,
    ],
    "mstcn --backbone grid": ["Timelines", *LABELS[:2]],
    "pool --backbone grid --folds 2": ["Each run", "fold-2", "The hardest clips"],
}


@pytest.fixture
def more_features():
    store("actors", actors)
    store("maps", maps)


@pytest.mark.parametrize("arguments", SECTIONS)
def test_a_report_stands_alone_keeps_text_as_text_and_says_what_it_leaves_out(arguments, more_features, monkeypatch):
    succeed(f"heads train {arguments} {few_epochs(arguments)} --out run")
    page, before = Page("run"), Path("run/report.html").read_bytes()
    assert [phrase for phrase in SECTIONS[arguments] if phrase not in page.text] == []
    assert page.frames and "left out" not in page.text
    assert "script" not in page.tags and all(source.startswith("data:") for source in page.sources)
    Path("run/report.html").unlink()
    assert succeed("heads report run").stdout.strip() == str(Path("run/report.html"))
    assert Path("run/report.html").read_bytes() == before

    succeed(f"{saved('run', 'settings')['command']} --out again --no-report")
    assert saved("run", "settings")["command"] in page.text and saved("again", "metrics") == saved("run", "metrics")
    assert not Path("again/report.html").exists()

    shutil.rmtree("videos")
    succeed("heads report run")
    assert not Page("run").frames and "the videos are not at hand" in Page("run").text
    shutil.rmtree("feature_cache")
    Path("manifest.csv").unlink()
    succeed("heads report run")
    assert SECTIONS[arguments][0] in Page("run").text


def test_frames_of_a_replaced_video_are_not_shown_as_the_tested_one():
    succeed("heads train ridge --backbone grid --out run")
    for number in range(18, 27):
        shutil.copy("videos/0.mp4", f"videos/{number}.mp4")
    succeed("heads report run")
    assert not Page("run").frames


def test_a_run_without_held_out_videos_has_a_report_too():
    write_manifest("all.csv", "video,score,split", *(f"videos/{number}.mp4,{number},train" for number in range(5)))
    succeed("heads train usdl --backbone grid --epochs 1 --manifest all.csv --out run")
    assert "There is no test split" in Page("run").text


@pytest.mark.skipif(not shutil.which("chromium"), reason="no chromium on PATH")
def test_chromium_shows_every_picture_without_an_error_or_a_sideways_scroll_and_plays_the_overlay(more_features):
    for number, arguments in enumerate(list(SECTIONS)[:3]):
        succeed(f"heads train {arguments} --epochs 1 --out run{number}")
    succeed("heads predict run2 videos/20.mp4 --overlay seen.mp4")
    frames = [
        f'<iframe src="run{run}/report.html" width="{width}"></iframe>' for run in range(3) for width in (360, 1280)
    ]
    Path("all.html").write_text(
        f"""<link rel="icon" href="data:,">{"".join(frames)}<video src="seen.mp4" muted autoplay></video><script>
        onload = () => document.body.innerText = JSON.stringify([document.querySelector("video").videoWidth,
            ...[...document.querySelectorAll("iframe")].map(({{contentDocument: page}}) =>
                page.documentElement.scrollWidth <= page.documentElement.clientWidth && page.images.length > 0 &&
                [...page.images].every(image => image.naturalWidth > 0))])</script>"""
    )
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --allow-file-access-from-files --enable-logging=stderr --dump-dom"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    words = [
        "chromium",
        *flags.split(),
        f"--user-data-dir={Path('profile').absolute()}",
        Path("all.html").absolute().as_uri(),
    ]
    done = subprocess.run(words, capture_output=True, text=True, timeout=120)
    assert json.loads(html.unescape(done.stdout.split("<body>")[1].split("</body>")[0])) == [640, *[True] * 6]
    assert ":CONSOLE" not in done.stderr


def test_show_draws_each_kind_of_entry_with_and_without_the_videos(more_features):
    succeed("pipe extract-flow --model dis --vectors --frames 3 --size 48x64")
    for name in ("flow", "actors", "maps", "grid"):
        succeed(f"pipe show {name} videos/3 --out {name}.png")
    pixels = np.asarray(Image.open("actors.png").convert("RGB")).astype(int)
    assert (abs(pixels - [255, 214, 10]).sum(-1) < 40).sum() > 500
    refuse("pipe show grid videos/33 --out a.png", "The nearest: videos/3")
    refuse("pipe show grid videos/3 --out videos/3.mp4", "ends in .png")
    refuse("pipe show i3d videos/3 --out a.png", "no 'i3d' features")
    shutil.rmtree("videos")
    assert "without the frames" in succeed("pipe show flow videos/3.mp4 --out bare.png").stderr
    assert Image.open("bare.png").height < Image.open("flow.png").height
    assert flow_colours(np.array([[[2.0, -2, 0]], [[0, 0, 0]]]), 2).tolist() == [
        [[255, 0, 0], [0, 255, 255], [255] * 3]
    ]
