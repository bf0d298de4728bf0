"""Clips of events: the right frames, upright, and with their sound in step."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

from data_manifests.segments import Segment
from pipeline.events import Event
from pipeline.events.clips import cut_clips
from pipeline.video.reading import frames_at
from tests.support import number_of, numbered_frame, view_of, write_manifest

BEEP = 5.0  # seconds after the first frame


def write_with_beep(path, sound_codec, rate, late):
    """Eight seconds, on a clock that starts `late`."""
    seconds = np.arange(8 * rate) / rate
    wave = np.where((seconds >= BEEP) & (seconds < BEEP + 0.2), 20_000 * np.sin(6000 * seconds), 0).astype(np.int16)
    with av.open(path, "w") as container:
        video = container.add_stream("libx264", 25, {"g": "40"}, width=160, height=48)
        audio = container.add_stream(sound_codec, rate, layout="mono")
        for number in range(200):
            frame = av.VideoFrame.from_ndarray(numbered_frame(number), "rgb24")
            frame.pts, frame.time_base = number + 25 * late, Fraction(1, 25)
            container.mux(video.encode(frame))
            first = number * rate // 25
            sound = av.AudioFrame.from_ndarray(wave[None, first : first + rate // 25], "s16", "mono")
            sound.rate, sound.pts, sound.time_base = rate, first + rate * late, Fraction(1, rate)
            container.mux(audio.encode(sound))
        container.mux(video.encode())
        container.mux(audio.encode())


def beep_in(path):
    with av.open(str(path)) as container:
        frames = list(container.decode(audio=0))
    loudness = abs(np.hstack([frame.to_ndarray()[0] for frame in frames]))
    return frames[0].time + np.argmax(loudness > 0.15) / frames[0].rate


def cut(video, *segments, pad=1.0):
    view = view_of(write_manifest("manifest.csv", "video", f'"{video}"'))
    assert not cut_clips(Path("clips"), view, [Event(view.manifest.rows[0], each) for each in segments], pad)
    return view, sorted(Path("clips").iterdir())


@pytest.mark.parametrize(
    ("name", "codec", "rate", "late"),
    [("a.mp4", "aac", 44100, 0), ("a.mkv", "flac", 16000, 3), ("a.ts", "mp2", 48000, 20)],
)
def test_a_clip_has_the_right_frames_and_its_sound_in_step(name, codec, rate, late):
    write_with_beep(name, codec, rate, late)
    _, (clip,) = cut(name, Segment(4.5, 5.3, "goal"))
    with av.open(str(clip)) as container:
        frames = list(container.decode(video=0))
    assert [number_of(frame.to_ndarray(format="rgb24")) for frame in frames] == list(range(87, 158))
    assert beep_in(clip) - frames[0].time == pytest.approx(BEEP - 87 / 25, abs=0.02)


def test_labels_stay_text_in_names_and_nothing_is_overwritten():
    write_with_beep("a.mp4", "aac", 48000, 0)
    _, clips = cut(
        "a.mp4", Segment(0, 0, "../../x"), Segment(0, 0.1, "../../x"), Segment(7.9, 9, "ゴール" * 200), pad=0
    )
    assert [each.name[:14] for each in clips] == ["a_0h00m00s_x-2", "a_0h00m00s_x.m", "a_0h00m07s_ゴール"]


def test_every_ordinary_file_is_cut_upright(shared):
    for path in sorted((shared / "data" / "video_formats").glob("*")):
        with av.open(str(path)) as container:
            if not container.streams.video or container.streams.video[0].width > 2000:
                continue
            has_sound = any(each.codec_context for each in container.streams.audio)
        view, (clip,) = cut(path, Segment(0, 0.12, "x"), pad=0)
        with av.open(str(clip)) as container:
            assert bool(container.streams.audio) == has_sound, path
            first = next(container.decode(video=0))
        (wanted,) = frames_at(view, view.manifest.rows[0], [0], 64)
        found = first.reformat(wanted.shape[1], wanted.shape[0], "rgb24", interpolation="AREA").to_ndarray()
        assert abs(found.astype(int) - wanted).mean() < 12, path
        clip.unlink()
