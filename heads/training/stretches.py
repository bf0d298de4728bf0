"""One or two long recordings cannot be split by file. They are cut into stretches, with a gap between every two."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cache.stretches import StretchView
from data_manifests import Row
from data_manifests.annotations import segments_of
from data_manifests.errors import count
from data_manifests.segments import BACKGROUND, Segment
from heads.data.inputs import Inputs
from heads.training.request import Request

log = logging.getLogger("groupact")
MOST_RECORDINGS = 2
SPLITS = ("train", "train", "val", "train", "test", "train", "train", "val", "train", "test")  # in order of time
FEWEST_STEPS = 200  # of a recording that is cut
GAP_SHARE, LONGEST_GAP = 0.1, 10.0  # of a stretch; seconds
CUT_TRIES = 41


def with_stretches(request: Request) -> Request:
    """The same request, unless it is for segments of too few recordings, and the manifest has no splits."""
    head_type, view = request.choices.head_type, request.view
    rows = [row for row in view.manifest.rows if row.segments]
    if head_type.task_type.column != "segments" or request.folds or any(row.split for row in rows):
        return request
    if not 0 < len(rows) <= MOST_RECORDINGS:
        return request
    truths = [segments_of(view.manifest, row) for row in rows]
    needs = head_type.needs(request.choices.settings()).joining(request.names)
    if any(role.guide_run for role in needs.roles.values()):
        return request
    training = [replace(row, split="train") for row in rows]
    inputs = Inputs(view, training, needs, request.extract, request.device, request.choices.preset)
    backbone = inputs.gather(request.names)["backbone"]
    times = [view.read(backbone, row.id, ["times"])["times"] for row in rows]
    if any(len(each) < FEWEST_STEPS or not each.any() for each in times):
        return request

    stretches = {row.id: _cut(row, truth, own) for row, truth, own in zip(rows, truths, times, strict=True)}
    whole_ids = {each.id: id for id, own in stretches.items() for each in own}
    log.info(
        f"With only {count(len(rows), 'recording')}, each is cut into {len(SPLITS)} stretches for train, val and test, "
        "with gaps between. The results will be better than on another day or camera."
    )
    cut = StretchView(view, [each for own in stretches.values() for each in own], whole_ids, backbone)
    return replace(request, view=cut)


def _cut(row: Row, truth: Sequence[Segment], times: np.ndarray) -> list[Row]:
    """Each gap lies near its even place, where it touches the fewest events."""
    start, end = float(times[0, 0]), float(times[-1, 1])
    length = (end - start) / len(SPLITS)
    gap = max(min(GAP_SHARE * length, LONGEST_GAP), min(float(np.diff(times).max()), length / 4))
    events = np.array([each[:2] for each in truth if each.label.casefold() != BACKGROUND]).reshape(-1, 2)
    shifts = sorted(np.linspace(-length / 4, length / 4, CUT_TRIES), key=abs)
    edges = [start]
    for number in range(1, len(SPLITS)):
        places = start + number * length + np.array(shifts)[:, None]
        touched = ((events[:, 0] < places + gap / 2) & (events[:, 1] > places - gap / 2)).sum(axis=1)
        middle = float(places[touched.argmin(), 0])
        edges += [round(middle - gap / 2, 2), round(middle + gap / 2, 2)]
    edges.append(round(end, 6))
    return [
        replace(row, id=f"{row.id}@{first:.10g}-{last:.10g}", start=first, end=last, split=split, group=None)
        for first, last, split in zip(edges[::2], edges[1::2], SPLITS, strict=True)
    ]
