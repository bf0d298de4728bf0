import threading
import weakref
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from cache.coverage import coverage
from pipeline.extraction import extract
from pipeline.extractors.base import Extractor, Upstream, half
from pipeline.video.base import View
from pipeline.video.opening import Video
from tests.support import (
    Numbers,
    finish,
    number_of,
    numbered_frame,
    refuse,
    start,
    succeed,
    view_of,
    write_manifest,
    write_numbered,
    write_video,
)

FLOW = "pipe extract-flow --model dis --size 48x160"


@dataclass(frozen=True)
class Echo(Extractor):
    """Stores the number of its row's first frame beside the one that its upstream stored."""

    kind = "echo"
    version = 1
    numbers: str = "numbers"

    def upstreams(self):
        return [Upstream("numbers", Numbers(), "numbers")]

    def frame_view(self, size):
        return View((24, 80))

    def load(self, device):
        return lambda batch: {
            "pairs": np.stack([[number_of(clip[0]) for clip in batch.frames], batch.upstream["features"][:, 0]], axis=1)
        }


def videos(*lengths):
    for number, length in enumerate(lengths):
        write_numbered(f"{number}.mp4", length, shade=10 * number)
    write_manifest("manifest.csv", "video", *(f"{number}.mp4" for number in range(len(lengths))))
    return view_of()


def read(view, name, array):
    return [view.read(view.find(name), row.id)[array] for row in view.manifest.rows]


@pytest.mark.parametrize(("batch_size", "workers"), [(1, 1), (4, 1), (3, 4), (64, 2)])
def test_rows_reach_their_own_video_in_order_whatever_the_batching(batch_size, workers):
    lengths = [1, 40, 16, 77, 27]
    view = videos(*lengths)
    assert not extract(view, {"echo": Echo()}, batch_size=batch_size, workers=workers).failures
    for length, clips, pairs in zip(
        lengths, read(view, "numbers", "features"), read(view, "echo", "pairs"), strict=True
    ):
        np.testing.assert_array_equal(
            clips, np.minimum(np.arange(len(clips))[:, None] * 10 + np.arange(16), length - 1)
        )
        np.testing.assert_array_equal(pairs, clips[:, [0, 0]])


def test_batches_fill_across_videos_and_keep_frame_sizes_apart():
    videos(*[16] * 8)
    write_video("wide.mp4", [numbered_frame(7).repeat(2, axis=1)] * 16)
    write_manifest("manifest.csv", "video", *(f"{number}.mp4" for number in range(8)), "wide.mp4")
    extract(view := view_of(), {"numbers": Numbers()}, batch_size=4, workers=2)
    assert np.concatenate(read(view, "numbers", "batch")).tolist() == [4] * 8 + [1]


def test_several_stages_share_one_decode_and_a_cached_upstream_is_read_not_run(monkeypatch):
    view, passes, pictures = videos(40, 50), [], Video.frames
    monkeypatch.setattr(Video, "frames", lambda *given: passes.append(1) or pictures(*given))
    extract(view, {"numbers": Numbers(), "dense": Numbers(hop=3)})
    assert len(passes) == 2
    monkeypatch.setattr(Numbers, "load", None)
    monkeypatch.setattr("pipeline.stages.EXTRACTORS", {"numbers": Numbers})
    extract(view, {"echo": Echo(numbers="dense")})
    assert read(view, "echo", "pairs")[0][:3].tolist() == [[0, 0], [3, 3], [6, 6]]


def test_rows_that_cut_one_file_get_their_own_frames():
    write_numbered("long.mp4", 500, options={"g": "25"})
    write_manifest("manifest.csv", "video,start,end", "long.mp4,0,0.64", "long.mp4,17,17.64", "long.mp4,25,")
    outcome = extract(view := view_of(), {"numbers": Numbers()})
    assert list(outcome.failures) == ["long@25-end"]
    entry = view.read(view.find("numbers"), "long@17-17.64")
    assert (entry["features"].tolist(), entry["times"].tolist()) == ([list(range(425, 441))], [[17, 17.64]])


def test_frames_held_at_once_do_not_grow_with_the_video(monkeypatch):
    alive, peaks, frames = [], [], Video.frames

    def counting(self, wanted):
        for number, rendered in frames(self, wanted):
            alive.extend(map(weakref.ref, rendered.values()))
            peaks.append(sum(frame() is not None for frame in alive))
            yield number, rendered

    monkeypatch.setattr(Video, "frames", counting)
    monkeypatch.setattr("pipeline.running.runner.inference_thread_count", lambda device: 2)
    extract(videos(1000), {"echo": Echo()}, batch_size=1)
    assert len(alive) >= 2000
    assert max(peaks) < 500


def test_bad_videos_are_listed_and_the_rest_are_done():
    videos(20, 20)
    Path("broken.mp4").write_bytes(b"not a video" * 100)
    Path("empty.mp4").touch()
    Path("no-frames").mkdir()
    write_manifest("manifest.csv", "video", "broken.mp4", "0.mp4", "gone.mp4", "empty.mp4", "no-frames", "1.mp4")
    reasons = (
        "row 2 (broken): broken.mp4: it cannot be decoded",
        "row 4 (gone): gone.mp4 does not exist",
        "row 5",
        "row 6",
    )
    assert "2 computed" in refuse(FLOW, "4 videos of 6 failed", *reasons, status=1).stdout
    write_numbered("broken.mp4")
    assert "1 computed, 2 already" in refuse(FLOW, "3 videos of 6 failed", status=1).stdout


def test_a_video_that_changes_while_it_is_read_is_not_cached():
    view = videos(20, 20)
    write_numbered("0.mp4", shade=250)
    assert "changed" in extract(view, {"numbers": Numbers()}).failures["0"]
    assert [line.done for line in coverage(view)] == [1]


def test_features_that_are_not_finite_fail_their_video_only(monkeypatch):
    def overflowing(batch):
        return {"features": half(batch.frames[:, 0, -4, 8].astype(np.float32) * 20_000)}

    monkeypatch.setattr(Numbers, "load", lambda self, device: overflowing)
    outcome = extract(videos(60, 60), {"numbers": Numbers()}, batch_size=4)
    assert (list(outcome.failures), outcome.stages[0].computed) == (["1"], 1)
    assert "not finite" in outcome.failures["1"]


def test_an_early_exit_leaves_no_thread_behind(monkeypatch):
    monkeypatch.setattr(Numbers, "load", lambda self, device: lambda batch: 1 / 0)
    view, before = videos(500, 500), set(threading.enumerate())
    with pytest.raises(ZeroDivisionError):
        extract(view, {"numbers": Numbers()})
    assert all("_watch" in thread.name for thread in set(threading.enumerate()) - before)  # of idle decoders


def test_progress_gives_time_left_size_and_a_cheaper_command(monkeypatch):
    monkeypatch.setattr("data_manifests.progress.LINE_EVERY_SECONDS", 0)
    for name in ("LARGE_JOB_BYTES", "LONG_JOB_SECONDS", "SETTLED_SECONDS"):
        monkeypatch.setattr(f"pipeline.running.progress.{name}", -1)
    videos(20, 20)
    notes = succeed(FLOW).stderr
    for phrase in ("of 2 videos", " left", "flow will take about 35.1 kB", "fewer --frames"):
        assert phrase in notes


@pytest.mark.parametrize(
    ("command", "phrase"),
    [
        ("pipe extract-i3d --window 4", "at least 8"),
        ("pipe extract-i3d --hop ten", "whole number"),
        ("pipe extract-i3d --fps nan", "finite"),
        ("pipe extract-i3d --weights nowhere.pth", "nowhere.pth does not exist"),
        ("pipe extract-i3d --weights manifest.csv", "cannot be read as RGB I3D weights"),
        ("pipe extract-i3d --preset nba", "Its presets: logo"),
        ("pipe extract-swin --model swin-l", "swin-b, swin-s, swin-t"),
        ("pipe extract-actors --region 1,2", "x1,y1,x2,y2"),
        ("pipe extract-actors --boxes mine", "pipe extract-boxes --name mine"),
        ("pipe extract-flow --size big", "HEIGHTxWIDTH"),
        (f"{FLOW} --name ../up", "must be 1 to 64 letters"),
        (f"{FLOW} --device tpu", "Choose from: cpu"),
        (f"{FLOW} --manifest other.csv", "pipe manifest FOLDER"),
        ("pipe extract flow sound", "no stage 'sound'"),
        ("pipe extract flow swin --model dis", "--set flow.model=dis"),
        ("pipe extract flow --hop 3", "not an option of flow"),
        ("pipe extract flow --set flow.colour=red", "Its options: "),
        ("pipe extract flow --set model=dis", "STAGE.OPTION=VALUE"),
    ],
)
def test_bad_input_exits_with_2_and_a_remedy(command, phrase):
    videos(2)
    refuse(command, phrase)
    assert not list(Path().rglob("*.h5"))


def test_a_manifest_whose_videos_are_all_missing_is_bad_input():
    write_manifest("manifest.csv", "video", "a.mp4")
    refuse("pipe extract-i3d", "row 2: a.mp4 does not exist")


@pytest.mark.parametrize("command", ["pipe --help", "pipe extract --help", "heads --help", "heads train --help"])
def test_help_imports_nothing_heavy(command):
    status, output = finish(start(command, "import sys; sys.modules.update(torch=None, h5py=None, av=None, cv2=None)"))
    assert (status, "Usage" in output) == (0, True), output
