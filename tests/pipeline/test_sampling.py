import math

import numpy as np
import pytest

from pipeline.extractors import Patches
from pipeline.sampling import FramePairs, KeyFrames, Part, StretchedWindows, WindowMiddles, Windows
from pipeline.video.base import VideoError


def part(frames, fps=25, start=0.0, end=None):
    return Part.of(np.arange(frames + 1) / fps, start, end)


@pytest.mark.parametrize("frames", [1, 15, 16, 17, 26, 27, 100])
def test_the_last_window_is_padded_and_covers_the_ending(frames):
    rows = Windows().rows(part(frames))
    assert len(rows.frames) == 1 + math.ceil(max(0, frames - 16) / 10)
    assert rows.frames[0].tolist() == [min(number, frames - 1) for number in range(16)]
    assert rows.frames[-1, -1] == frames - 1
    assert rows.times[-1, 1] == pytest.approx(frames / 25)


def test_frames_are_taken_by_time_whatever_the_rate():
    assert Windows(stride=2).rows(part(200, fps=50)).frames[1].tolist() == list(range(20, 84, 4))
    assert Windows().rows(part(20, fps=5)).frames[0].tolist() == [0] * 5 + [1] * 5 + [2] * 5 + [3]


def test_times_rounded_to_milliseconds_neither_skip_nor_repeat_frames():
    rounded = Part.of(np.round(np.arange(91) / 30, 3), 0.0, None)
    assert Windows(fps=30, hop=16).rows(rounded).frames.ravel()[:90].tolist() == list(range(90))


def test_a_part_uses_only_its_frames_and_keeps_the_clock_of_the_file():
    rows = Windows().rows(part(250, start=4, end=5))
    assert (rows.frames.min(), rows.frames.max()) == (100, 124)
    np.testing.assert_allclose(rows.times, [[4, 4.64], [4.4, 5]])
    for start, end in [(10, None), (2, 12)]:
        with pytest.raises(VideoError, match=r"lasts 10\.00 s"):
            part(250, start=start, end=end)


def test_spread_clips_run_from_start_to_end_with_key_frames_in_their_middles():
    windows = Windows(hop=None, clips=3)
    assert windows.rows(part(116)).frames[:, 0].tolist() == [0, 50, 100]
    assert WindowMiddles(windows).rows(part(116)).frames.tolist() == [[7], [57], [107]]


def test_centred_windows_give_one_row_for_each_frame():
    rows = Windows(hop=1, centered=True).rows(part(40))
    assert rows.frames[:, 8].tolist() == list(range(40))
    np.testing.assert_allclose(rows.times[:, 0], np.arange(40) / 25)


@pytest.mark.parametrize(
    ("frames", "first", "keys"),
    [
        (2000, [0, 0, 0, 1, 1, 1, 2, 2], [2, 6, 1996]),
        (4250, [0, 0, 1, 2, 3, 3, 4, 5], [5, 13, 4243]),
        (5406, [0, 1, 2, 3, 4, 5, 6, 7], [7, 17, 5397]),
        (6250, [0, 1, 2, 3, 4, 5, 6, 8], [8, 19, 6239]),
    ],
)
def test_stretched_windows_pick_the_frames_that_logo_does(frames, first, keys):
    windows = StretchedWindows(540)
    clips = windows.rows(part(frames)).frames
    assert (clips[0, :8].tolist(), clips[-1, -1]) == (first, frames - 1)
    assert WindowMiddles(windows).rows(part(frames)).frames[[0, 1, 539], 0].tolist() == keys


def test_key_frames_and_frame_pairs():
    assert KeyFrames(1).rows(part(60)).frames.ravel().tolist() == [12, 37, 55]
    assert KeyFrames(10_000).rows(part(1)).frames.tolist() == [[0]]
    assert FramePairs(18).rows(part(72)).frames.tolist() == [[number, number + 1] for number in range(2, 72, 4)]
    assert FramePairs(None).rows(part(3)).frames.tolist() == [[0, 1], [1, 2], [2, 1]]
    assert FramePairs(None).rows(part(1)).frames.tolist() == [[0, 0]]


def test_a_short_video_gives_each_row_once():
    assert Windows(hop=None, clips=3).rows(part(10)).times.tolist() == [[0, 0.4]]
    assert Windows(hop=None, clips=3).rows(part(17)).frames[:, 0].tolist() == [0, 1]
    assert WindowMiddles(Windows(hop=None, clips=3)).rows(part(10)).frames.tolist() == [[7]]
    assert KeyFrames(every=0.01).rows(part(3)).frames.tolist() == [[0], [1], [2]]
    assert len(WindowMiddles(StretchedWindows(540)).rows(part(10)).frames) == 540


def test_patches_start_at_the_first_frame_that_is_asked_for():
    assert Patches(first=100).sampling().rows(part(160)).frames.ravel().tolist() == [100, 125, 150]
    with pytest.raises(VideoError, match="only 90 frames"):
        Patches(first=100).sampling().rows(part(90))
