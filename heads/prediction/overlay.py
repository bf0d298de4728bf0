"""`--overlay`: the video with the answer, the people and the attention drawn on it, as H.264 that browsers play."""

import bisect
import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy.optimize import linear_sum_assignment

from cache.view import CacheView
from data_manifests import InputError, Manifest, Row
from data_manifests.media.packets import open_container
from heads.results.outcomes import Answer
from heads.runs.explanation import Explanation, Timed, explain
from heads.runs.model import Model
from pipeline.people.findings import OUT_OF_FORMATION
from pipeline.people.tracks import TrackTable
from pipeline.pictures import drawing
from pipeline.pictures.fonts import USUAL, runs_by_font
from pipeline.pictures.people import TRAIL_SECONDS, with_tracks
from pipeline.sampling import Part
from pipeline.video.base import View
from pipeline.video.reading import opened
from pipeline.video.writing import encoder

log = logging.getLogger("groupact")
SIGNATURE = "groupact overlay"
LONGER_SIDES = (640, 1280)  # large enough for text, and small enough to send
BANNER, STRIP = 44, 36  # pixels below the picture
SAME_PERSON = 0.3  # how far a box's corners may move between key frames, as a share of the frame
DARK = "#141a22"
TRACKS_READ = 20  # seconds at once


def check_overlay(path: Path, manifest: Manifest, labels: Sequence[str]) -> None:
    for label in labels:  # a letter that no font has is found before any work
        runs_by_font(label)
    if len(manifest.rows) > 1 or not manifest.rows[0].video:
        raise InputError("--overlay draws on one video. Name just that one.")
    if path.suffix.lower() != ".mp4":
        raise InputError(f"--overlay {path} must end in .mp4.")
    if path.exists() and (path.resolve() == manifest.video_path(manifest.rows[0]).resolve() or not _is_overlay(path)):
        raise InputError(f"--overlay {path} would overwrite a video that may be yours. Choose another name.")


def write_overlay(
    path: Path,
    model: Model,
    has_learnt: bool,
    view: CacheView,
    parts: CacheView,
    pieces: Sequence[Row],
    answer: Answer,
    background: Sequence[str],
) -> None:
    """`view` has the one video. `parts` has its `pieces`, which are a timeline's windows or else the video itself."""
    centres = np.array([(piece.start + (piece.end or 0)) / 2 for piece in pieces])
    borders = ((centres[1:] + centres[:-1]) / 2).tolist()
    current = tracks = None
    explanation = Explanation()
    with opened(view, view.manifest.rows[0]) as (video, part):
        factor = np.clip(max(video.size), *LONGER_SIDES) / max(video.size)
        height, width = (max(2, 2 * round(side * factor / 2)) for side in video.size)
        source = view.manifest.video_path(view.manifest.rows[0])
        with encoder(path, (height + BANNER + STRIP, width), source, part, SIGNATURE) as add:
            for number, rendered in video.frames({(shown := View((height, width))): part.numbers}):
                seconds = video.edges[number : number + 2].mean()
                if (piece := pieces[bisect.bisect(borders, seconds)]) is not current:
                    current = piece
                    examples = model.new_examples(parts, [piece], extract=True)
                    moment = answer["windows"][pieces.index(piece)] if "windows" in answer else answer
                    explanation = explain(model, parts, piece, examples, has_learnt and not moment["unfamiliar"])
                    footer = _Footer(model, answer, moment, explanation, part, width, background)
                    tracks_until = -np.inf
                if explanation.tracks and seconds > tracks_until:
                    tracks_until = seconds + TRACKS_READ
                    tracks = TrackTable.between(explanation.tracks, seconds - TRAIL_SECONDS - 1, tracks_until + 1)
                frame = _marked(rendered[shown], explanation, tracks, answer, video.edges[number : number + 2])
                add(np.vstack([frame, footer.at(seconds)]), number)
    log.info(f"Wrote {path}")


def _is_overlay(path: Path) -> bool:
    with suppress(av.FFmpegError), open_container(path) as container:
        return container.metadata.get("comment") == SIGNATURE
    return False


def _marked(
    frame: np.ndarray, explanation: Explanation, tracks: TrackTable | None, answer: Answer, span: np.ndarray
) -> np.ndarray:
    """`span` is when the frame appears and goes."""
    start, seconds = span[0], span.mean()
    if explanation.attention:
        before, after, share = _between(explanation.attention.seconds, seconds)
        maps = explanation.attention.values[[before, after]].mean(axis=1)
        frame = drawing.with_heat(frame, (1 - share) * maps[0] + share * maps[1])
    if tracks:
        frame = with_tracks(frame, tracks, start)
    elif explanation.people:
        frame = drawing.with_boxes(frame, people_at(explanation.people, seconds))
    if polygons := answer.get("polygons") or explanation.polygons:
        frame = drawing.with_polygon(frame, min(polygons, key=lambda each: abs(each["time"] - seconds))["vertices"])
    return frame


def people_at(people: Timed, seconds: float) -> np.ndarray:
    """Boxes glide between key frames. One without a match stays while its key frame is the nearer."""
    before, after, share = _between(people.seconds, seconds)
    first, second = (boxes[~np.isnan(boxes[:, 0])] for boxes in people.values[[before, after]])
    moves = np.abs(first[:, None] - second).max(axis=-1)
    pairs = np.array(linear_sum_assignment(moves))
    pairs = pairs[:, moves[*pairs] < SAME_PERSON]
    alone = np.delete(first, pairs[0], axis=0) if share < 0.5 else np.delete(second, pairs[1], axis=0)
    return np.vstack([(1 - share) * first[pairs[0]] + share * second[pairs[1]], alone])


def _between(moments: np.ndarray, seconds: float) -> tuple[int, int, float]:
    place = float(np.interp(seconds, moments, np.arange(len(moments))))
    return int(place), min(int(place) + 1, len(moments) - 1), place % 1


class _Footer:
    """A line of text, and under it the whole video as a strip with a playhead."""

    def __init__(
        self,
        model: Model,
        answer: Answer,
        moment: Answer,
        explanation: Explanation,
        part: Part,
        width: int,
        background: Sequence[str],
    ) -> None:
        """`moment` is a timeline's answer for the window on screen, or else `answer` again."""
        self._moment = moment
        self._part = part
        self._background = background
        self._segments = answer.get("segments", [])
        self._width = width
        self._starts = [each["start"] for each in answer.get("segments", [])]
        self._colours = drawing.class_colours(model.description.labels, model.description.background)
        self._banners: dict[tuple[str, str], np.ndarray] = {}
        strip = Image.new("RGB", (width, STRIP), DARK)
        draw = ImageDraw.Draw(strip)
        self._caption = ""
        for each in answer.get("segments", []):
            if each["label"] not in background:
                draw.rectangle((self._x(each["start"]), 4, self._x(each["end"]), STRIP), self._colours[each["label"]])
        self._breaks = answer.get("out_of_formation", [])
        if not self._starts and explanation.off_formation:
            self._caption = "distance from formation"
            self._draw_formation(draw, explanation.off_formation)
        elif not self._starts and (curve := explanation.time_attention or explanation.moment_scores):
            self._caption = "attention over time" if explanation.time_attention else "linear score of each moment"
            floor = 0 if explanation.time_attention else curve.values.min() - 0.1 * np.ptp(curve.values)
            self._draw_curve(draw, Timed(curve.seconds, curve.values - floor), least_top=0)
        elif explanation.attention:
            self._caption = "red: where the network looks"
        self._strip = np.asarray(strip)

    def _draw_curve(self, draw: ImageDraw.ImageDraw, curve: Timed, least_top: float) -> None:
        heights = np.interp(np.arange(self._width), list(map(self._x, curve.seconds)), curve.values)
        tops = STRIP - (STRIP - 4) * heights / (max(heights.max(), least_top) or 1)
        draw.polygon([(0, STRIP), *enumerate(tops.tolist()), (self._width, STRIP)], drawing.PALETTE[4])

    def _draw_formation(self, draw: ImageDraw.ImageDraw, distances: Timed) -> None:
        for each in self._breaks:
            draw.rectangle((self._x(each["start"]), 0, self._x(each["end"]), STRIP), drawing.PALETTE[5])
        self._draw_curve(draw, distances, least_top=2 * OUT_OF_FORMATION)

    def at(self, seconds: float) -> np.ndarray:
        strip = self._strip.copy()
        x = int(self._x(seconds))
        strip[:, max(0, x - 1) : x + 2] = 255
        said = self._said(seconds)
        if any(each["start"] <= seconds < each["end"] for each in self._breaks):
            said = f"{said[0]}  \N{MIDDLE DOT}  out of formation", drawing.PALETTE[5]
        if said not in self._banners:
            self._banners = {said: self._banner(*said)}
        return np.vstack([self._banners[said], strip])

    def _said(self, seconds: float) -> tuple[str, str]:
        """The text, and its colour."""
        answer = self._moment
        if answer["unfamiliar"]:
            return "unfamiliar footage", drawing.GREY
        if self._segments:
            label = self._segments[max(0, bisect.bisect(self._starts, seconds) - 1)]["label"]
            if label in self._background:
                return "", DARK
            probability = f"  {answer['probabilities'][label]:.0%}" if "probabilities" in answer else ""
            return label + probability, self._colours[label]
        if "label" in answer:
            return f"{answer['label']}  {max(answer['probabilities'].values()):.0%}", self._colours[answer["label"]]
        if "score" in answer:
            interval = "  ({:.3g} to {:.3g})".format(*answer["interval"]) if answer["interval"] else ""
            return f"score {answer['score']:.4g}{interval}", drawing.PALETTE[4]
        return "formation", "#{:02x}{:02x}{:02x}".format(*drawing.PINK)

    def _banner(self, text: str, colour: str) -> np.ndarray:
        banner = Image.new("RGB", (self._width, BANNER), DARK)
        text = " ".join(text.split())
        draw = ImageDraw.Draw(banner)
        small = ImageFont.truetype(USUAL, 13)
        draw.rounded_rectangle((10, 12, 30, 32), 4, colour)
        x = 40.0
        for piece, file in runs_by_font(text):
            font = ImageFont.truetype(file, 22)
            draw.text((x, BANNER / 2 + 8), piece, "white", font, "ls")
            x += font.getlength(piece)
        if x + 30 + small.getlength(self._caption) < self._width:
            draw.text((self._width - 10, BANNER / 2), self._caption, "#aab4c2", small, "rm")
        return np.asarray(banner)

    def _x(self, seconds: float) -> float:
        return (seconds - self._part.start) / (self._part.end - self._part.start) * self._width
