"""Closing the jumps in a recording's clock, by the rule of the `ffmpeg` program."""

import itertools
from collections import Counter

from data_manifests.media.packets import Packet

LONGEST_PAUSE, LONGEST_STEP_BACK = 10.0, 0.1  # seconds; beyond either, the clock has jumped


def without_jumps(frames: list[Packet], tick: float, usual_duration: int) -> list[Packet]:
    """The same frames, with each stretch between two jumps moved to where the one before it ends."""
    stretches = _stretches(frames, tick, usual_duration)
    if len(stretches) == 1:
        return frames
    stretches = [_without_stray_pts(stretch, tick) for stretch in stretches]
    before = stretches[0]
    joined = list(before)
    pts_shift = 0
    dts_shift = 0
    for stretch in stretches[1:]:
        last = next(frame for frame in reversed(before) if frame.dts is not None)
        jump = stretch[0].dts + dts_shift - (last.dts + (last.duration or usual_duration))
        dts_shift -= jump
        pts_shift -= jump
        if stretch[0].is_keyframe and all(frame.pts is not None for frame in itertools.chain(before, stretch)):
            # A new recording may hold back more or fewer frames, so its pictures are lined up, not its packets.
            end = max(frame.pts + (frame.duration or usual_duration) for frame in before)
            pts_shift = end - min(frame.pts for frame in stretch)
        before = [_shifted(frame, pts_shift, dts_shift) for frame in stretch]
        joined += before
    return joined


def _stretches(frames: list[Packet], tick: float, usual_duration: int) -> list[list[Packet]]:
    stretches: list[list[Packet]] = [[]]
    last_dts = expected_dts = None
    for frame in frames:
        if frame.dts is not None:
            if last_dts is not None:
                went_back = (last_dts - frame.dts) * tick > LONGEST_STEP_BACK
                went_ahead = (frame.dts - expected_dts) * tick > LONGEST_PAUSE
                if went_back or went_ahead:
                    stretches.append([])
            last_dts = expected_dts = frame.dts
        if expected_dts is not None:
            expected_dts += frame.duration or usual_duration
        stretches[-1].append(frame)
    return stretches


def _without_stray_pts(stretch: list[Packet], tick: float) -> list[Packet]:
    """FFmpeg guesses a missing pts from the packets that follow, which goes wrong just before a jump."""
    uses = Counter(frame.pts for frame in stretch)

    def is_stray(frame: Packet) -> bool:
        if frame.pts is None or frame.dts is None:
            return False
        return uses[frame.pts] > 1 or not 0 <= (frame.pts - frame.dts) * tick <= LONGEST_PAUSE

    return [frame._replace(pts=None) if is_stray(frame) else frame for frame in stretch]


def _shifted(frame: Packet, pts_shift: int, dts_shift: int) -> Packet:
    pts = None if frame.pts is None else frame.pts + pts_shift
    dts = None if frame.dts is None else frame.dts + dts_shift
    return frame._replace(pts=pts, dts=dts)
