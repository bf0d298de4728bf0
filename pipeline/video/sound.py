"""A video file's sound, on the clock of its frames."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import av
import av.container
import numpy as np

from data_manifests.media.clock import LONGEST_PAUSE, LONGEST_STEP_BACK
from data_manifests.media.packets import decoded, main_stream, may_jump, open_container

RATE = 48_000
LEAD_SECONDS = 1.0  # that are decoded before the start, since a decoder needs a run-up
SLACK = 0.02  # seconds; containers round their timestamps


def has_sound(path: Path) -> bool:
    if path.is_dir():
        return False
    with open_container(path) as container:
        return _sound_stream(container) is not None


def sound_between(path: Path, start: float, end: float) -> Iterator[np.ndarray]:
    """Pieces of (2, samples) at RATE that follow each other from `start`. A hole in the sound becomes silence."""
    wanted = round((end - start) * RATE)
    given = 0
    for seconds, samples in _timed_samples(path, start - LEAD_SECONDS):
        place = round((seconds - start) * RATE)
        if given and abs(place - given) < SLACK * RATE:
            place = given
        while given < min(place, wanted):
            silence = min(place - given, wanted - given, RATE)
            given += silence
            yield np.zeros((2, silence), np.float32)
        if given >= wanted:
            return
        if (piece := samples[:, given - place : wanted - place]).size:
            given += piece.shape[1]
            yield piece


def _sound_stream(container: av.container.InputContainer) -> av.AudioStream | None:
    best = container.streams.best("audio")
    return best if isinstance(best, av.AudioStream) and best.codec_context else None


def _timed_samples(path: Path, since: float) -> Iterator[tuple[float, np.ndarray]]:
    origin = _first_picture_seconds(path)
    with open_container(path) as container:
        stream = _sound_stream(container)
        assert stream
        resamplers: dict[tuple, av.AudioResampler] = {}  # a broadcast may change its channels midway
        for seconds, packet in _timed_packets(container, stream, origin, since):
            try:
                frames = packet.decode()
            except av.InvalidDataError:  # a damaged moment stays silent
                continue
            for frame in frames:
                assert isinstance(frame, av.AudioFrame)
                if frame.pts is not None and packet.pts is not None:  # an encoder's delay is cut from the first
                    seconds = max(seconds, seconds + float((frame.pts - packet.pts) * (stream.time_base or 0)))
                kind = (frame.format.name, frame.layout.name, frame.rate)
                if kind not in resamplers:
                    resamplers[kind] = av.AudioResampler("fltp", "stereo", RATE)
                frame.pts = None
                for piece in resamplers[kind].resample(frame):
                    yield seconds, piece.to_ndarray()
                    seconds += piece.samples / RATE


def _timed_packets(
    container: av.container.InputContainer, stream: av.AudioStream, origin: float, since: float
) -> Iterator[tuple[float, av.Packet]]:
    """Where the clock may jump, it is followed from the file's start and its jumps are closed, as the frames' are."""
    tick = float(stream.time_base or 0)
    jumps = may_jump(container.format)
    if since > 0 and not jumps:
        container.seek(round((origin + since) * av.time_base))
    expected = None
    for packet in container.demux(stream):
        if not packet.size or (packet.pts is None and expected is None):
            continue
        seconds = expected if packet.pts is None else packet.pts * tick - origin
        assert seconds is not None
        if jumps and expected is not None and not -LONGEST_STEP_BACK <= seconds - expected <= LONGEST_PAUSE:
            origin += seconds - expected
            seconds = expected
        expected = seconds + (packet.duration or 0) * tick
        if max(seconds, expected) >= since:
            yield seconds, packet


def _first_picture_seconds(path: Path) -> float:
    """On the file's own clock."""
    with open_container(path) as container:
        stream = main_stream(container)
        if stream is None or container.format.name == "avi":  # which has no times of display
            return 0.0
        frames = itertools.chain.from_iterable(decoded(stream, each, True) for each in container.demux(stream))
        first = next(frames, None)
        return first.time if first is not None and first.pts is not None else 0.0
