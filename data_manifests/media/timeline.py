"""From a file's packets to the time of each frame, and the places at which decoding can start.

Headers misstate frame counts and rates, so only the packets are trusted.
"""

from dataclasses import dataclass

import numpy as np

from data_manifests.media.clock import without_jumps
from data_manifests.media.packets import Packet, Packets

MOST_REORDERED_FRAMES = 16


@dataclass(frozen=True)
class SeekPoints:
    """Each array has an item for each key frame at which decoding can start."""

    frames: np.ndarray  # its number, to within the frames that are reordered
    sure_from: np.ndarray  # the first frame that is right when decoding starts there
    packets: np.ndarray  # its place among the packets
    ticks: np.ndarray | None  # a timestamp at or before it; None if the file has none to seek by


@dataclass(frozen=True)
class Timeline:
    edges: np.ndarray  # (frames + 1,) seconds: frame i is on screen from edges[i] to edges[i + 1]; edges[0] is 0
    pts: np.ndarray | None  # of each frame, ascending; None where only the decoder's order can be trusted
    # For each packet, what to put in place of its pts, which the decoder hands on to its frame: the mended pts, or
    # without `pts` its frame's place in the file. None where the file's own are right.
    stamps: np.ndarray | None
    seek_points: SeekPoints


def timeline_of(packets: Packets) -> Timeline:
    """They must hold a picture that can be decoded."""
    assert packets.first_picture
    frame_of_packet = np.cumsum([not packet.is_second_field for packet in packets.listed]).clip(min=1) - 1
    first_packets = np.flatnonzero(np.diff(frame_of_packet, prepend=-1))
    stored = frames = _whole_frames(packets.listed)
    period = usual_period(frames, packets)
    if packets.may_jump and packets.tick:
        frames = without_jumps(stored, packets.tick, round(period / packets.tick))
    has_jumps = frames != stored

    first_pts = packets.first_picture.pts
    first_shown = next((place for place, frame in enumerate(stored) if frame.pts == first_pts), None)
    if first_shown is None or not has_usable_pts(frames, packets):
        edges, points = _in_decoding_order(frames, first_packets, packets, period)
        return Timeline(edges, None, frame_of_packet, points)

    place_of = {frame.pts: place for place, frame in enumerate(frames) if frame.pts >= frames[first_shown].pts}
    pts = np.array(sorted(place_of), np.int64)
    places = np.array([place_of[each] for each in pts.tolist()])
    edges = edges_of((pts - pts[0]) * packets.tick, frames[places[-1]].duration * packets.tick, period)
    keys = np.flatnonzero([frames[place].is_keyframe for place in places])
    if has_jumps:  # FFmpeg cannot seek by a clock that jumps
        stamps = np.array([frame.pts for frame in frames], np.int64)[frame_of_packet]
        return Timeline(edges, pts, stamps, SeekPoints(keys, keys, first_packets[places[keys]], None))
    key_frames = [frames[place] for place in places[keys]]
    ticks = np.array([min(frame.pts, frame.dts or frame.pts) for frame in key_frames], np.int64)
    return Timeline(edges, pts, None, SeekPoints(keys, keys, first_packets[places[keys]], ticks))


def usual_period(frames: list[Packet], packets: Packets) -> float:
    """Seconds."""
    stated = float(np.median([frame.duration for frame in frames])) * packets.tick
    return stated or 1 / packets.nominal_fps


def has_usable_pts(frames: list[Packet], packets: Packets) -> bool:
    dts = [frame.dts for frame in frames if frame.dts is not None]
    return packets.has_pts and all(frame.pts is not None for frame in frames) and bool((np.diff(dts) >= 0).all())


def rising_dts(frames: list[Packet]) -> np.ndarray | None:
    """None unless every frame has one, later than that of the frame before."""
    dts = np.array([frame.dts for frame in frames if frame.dts is not None], np.int64)
    return dts if len(dts) == len(frames) and (np.diff(dts) > 0).all() else None


def edges_of(starts: np.ndarray, last_duration: float, period: float) -> np.ndarray:
    return np.append(starts, starts[-1] + (last_duration or _usual_step(starts, period)))


def _usual_step(starts: np.ndarray, period: float) -> float:
    return float(np.median(np.diff(starts))) if len(starts) > 1 else period


def _whole_frames(packets: list[Packet]) -> list[Packet]:
    frames: list[Packet] = []
    for packet in packets:
        if packet.is_second_field and frames:
            frames[-1] = frames[-1]._replace(duration=frames[-1].duration + packet.duration)
        else:
            frames.append(packet)
    return frames


def _in_decoding_order(
    frames: list[Packet], first_packets: np.ndarray, packets: Packets, period: float
) -> tuple[np.ndarray, SeekPoints]:
    """For AVI and raw streams, which have no times of display."""
    dts = rising_dts(frames)
    if dts is None:
        starts = np.arange(len(frames)) * period
    else:
        # As in FFmpeg, a frame is shown at the dts of the packet that pushes it out of the decoder.
        held_back = min(packets.reorder_depth, len(frames) - 1)
        starts = (dts[held_back:] - dts[held_back]) * packets.tick
        starts = np.append(starts, starts[-1] + np.arange(1, held_back + 1) * _usual_step(starts, period))
    keys = np.flatnonzero([frame.is_keyframe for frame in frames])
    ticks = None if dts is None or packets.has_pts else dts[keys]
    # Frames are counted from the key frame after the one at which decoding starts, so the last is of no use.
    sure_from = np.append(keys, len(frames))[1:] + MOST_REORDERED_FRAMES
    return edges_of(starts, 0.0, period), SeekPoints(keys, sure_from, first_packets[keys], ticks)
