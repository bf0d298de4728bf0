"""A contact sheet: three frames of each result."""

import math
from pathlib import Path

import numpy as np

from cache.view import CacheView
from data_manifests.errors import refuse_overwriting
from pipeline.pictures.charts import chart, check_picture_path, save
from pipeline.sampling import three_moments
from pipeline.search import Results
from pipeline.search.moments import Moment
from pipeline.video.reading import UnreadableRow, frames_at

MOST_RESULTS, COLUMNS = 40, 2
SIDE, MARGIN = 280, 4  # pixels


def check_sheet(path: Path) -> None:
    check_picture_path(path)
    refuse_overwriting(path, "--sheet")


def draw_sheet(path: Path, view: CacheView, results: Results) -> None:
    moments = results.moments[:MOST_RESULTS]
    lines = max(1, math.ceil(len(moments) / COLUMNS))
    with chart(13, 1.9 * lines + 0.5, results.query + "".join(each.row.id for each in moments)) as figure:
        figure.suptitle(results.query, fontweight="bold")
        panels = figure.subplots(lines, COLUMNS, squeeze=False).flatten()
        for panel in panels:
            panel.set_axis_off()
        for rank, (panel, moment) in enumerate(zip(panels, moments, strict=False), 1):
            when = f"{moment.start:.1f} to {moment.end:.1f} s"
            panel.set_title(f"{rank}. {moment.row.id[-45:]}, {when} ({moment.similarity:.2f})", size=10, loc="left")
            try:
                panel.imshow(_strip(view, moment))
            except UnreadableRow:
                panel.text(0, 0.5, "The video is not at hand.")
        save(figure, path)


def _strip(view: CacheView, moment: Moment) -> np.ndarray:
    frames = frames_at(view, moment.row, three_moments(moment.start, moment.end), SIDE)
    return np.hstack([np.pad(frame, [(0, 0), (0, MARGIN), (0, 0)], constant_values=255) for frame in frames])
