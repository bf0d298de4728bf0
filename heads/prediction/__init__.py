"""`heads predict`: a finished run's answers for new videos, from Python."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from cache.features import open_cache
from cache.view import CacheView
from data_manifests import InputError, Manifest, Row
from data_manifests.errors import count
from data_manifests.segments import Segment
from heads.prediction import timeline
from heads.prediction.supply import extract_missing, import_given
from heads.prediction.videos import rows_named
from heads.results.margins import margin_for
from heads.results.outcomes import Answer
from heads.runs import Run
from heads.runs.leaks import refuse_changed_imports
from heads.runs.model import Model
from heads.runs.people import findings
from pipeline.events import Event
from pipeline.events.files import check_out, write_event_files
from pipeline.video.reading import UnreadableRow

log = logging.getLogger("groupact")
LONG_FOR_ONE_LABEL = 4  # times a training clip's length


@dataclass(frozen=True)
class Answers:
    manifest: Manifest  # what was asked for
    answers: list[dict[str, Any]]  # as `--json` prints them
    failures: dict[str, str]  # the reason for each id that has no answer
    notes: list[str]  # on how far to trust them


def predict(
    run_path: str | Path,
    videos: Sequence[str | Path] | str | Path = (),
    *,
    category: str | None = None,
    start: float | None = None,
    end: float | None = None,
    fps: float | None = None,
    features: Sequence[str | Path] = (),
    window: float | None = None,
    hop: float | None = None,
    as_timeline: bool = False,
    overlay: str | Path | None = None,
    threshold: float | None = None,
    background: Sequence[str] = (),
    events_file: str | Path | None = None,
    cut: str | Path | None = None,
    pad: float = 1.0,
    weights: Sequence[str | Path] = (),
    cache: str | Path | None = None,
    record: str | None = None,
    device: str | None = None,
) -> Answers:
    """`videos` are files, frame folders, folders of videos, or one manifest. What the cache lacks is extracted.

    `events_file` is a new .eaf, .xml or .vtt, and `cut` a folder for clips.
    """
    run = _one_model(Run.load(run_path))
    model = Model.load(run.path, device)
    paths = [videos] if isinstance(videos, str | Path) else videos
    changes = {"category": category, "start": start, "end": end, "fps": fps}
    manifest = rows_named(list(map(Path, paths)), list(map(str, features)), changes)
    model.move_threshold(threshold)
    sliding = timeline.Sliding.of(model, window, hop, background) if as_timeline or window or hop else None
    if background and not sliding:
        raise InputError("--background is for a --timeline. A segmenter is given it in training.")
    if (events_file or cut or threshold) and not sliding and model.task.column != "segments":
        raise InputError("--cut, --threshold and such an --out need events: a segmenter, or a label head's --timeline.")
    background = sliding.background if sliding else run.description.background
    if events_file:
        check_out(Path(events_file))
    if cut:
        from pipeline.events.clips import check_cut, cut_clips  # PyAV is slow to import

        check_cut(Path(cut), pad, manifest)
    if overlay:
        from heads.prediction.overlay import check_overlay, write_overlay  # imports the drawing libraries

        check_overlay(Path(overlay), manifest, run.description.labels)
    log.info(f"Predicting with {run.path} on {model.device}")
    with ExitStack() as stack:
        if features and all(each.imported for each in model.features_read.values()):
            cache = stack.enter_context(TemporaryDirectory())  # nothing is computed, so nothing is worth keeping
        view = CacheView(manifest, open_cache(cache), record)
        model.use_weights(list(map(Path, weights)), view)
        refuse_changed_imports(model.description, view)
        failures = import_given(view, model.features_read, list(map(str, features)))
        parts, pieces = view, {row.id: [row] for row in manifest.rows}
        if sliding:
            parts, pieces = sliding.cut(view, manifest.rows, failures)
        answered = _answers(model, parts, failures, are_whole=not sliding)
        answers = {}
        for id, rows in pieces.items():
            if reason := next((failures[row.id] for row in rows if row.id in failures), None):
                failures[id] = reason
            else:
                answers[id] = sliding.joined(rows, [answered[row.id] for row in rows]) if sliding else answered[id]
        if run.description.training_range:
            _add_intervals(answers, manifest, run.margins())
        context, notes = _context(run, list(answers.values()))
        listed = [_named(manifest, row) | answers[row.id] | context for row in manifest.rows if row.id in answers]
        if overlay and listed:
            write_overlay(
                Path(overlay), model, run.has_learnt, view, parts, pieces[manifest.rows[0].id], listed[0], background
            )
        if events_file:
            answered_rows = [row for row in manifest.rows if row.id in answers]
            write_event_files(Path(events_file), manifest, answered_rows, _events(manifest, answers, background))
        if cut:
            failures |= cut_clips(Path(cut), view, _events(manifest, answers, background), pad)
    return Answers(manifest, listed, {row.id: failures[row.id] for row in manifest.rows if row.id in failures}, notes)


def _events(manifest: Manifest, answers: Mapping[str, Answer], background: Sequence[str]) -> list[Event]:
    return [
        Event(row, Segment.of(each))
        for row in manifest.rows
        for each in answers.get(row.id, {}).get("segments", [])
        if each["label"] not in background
    ]


def _one_model(run: Run) -> Run:
    if not run.members:
        return run
    log.info(f"{run.path} holds {len(run.members)} models. Using {run.members[0]}; name another to use that.")
    return replace(Run.load(run.members[0]), metrics=run.metrics)  # all of them measure the method better than one


def _answers(model: Model, view: CacheView, failures: dict[str, str], are_whole: bool) -> dict[str, Answer]:
    """Adds to `failures`. One video is in memory at a time."""
    rows = [row for row in view.manifest.rows if row.id not in failures]
    failures |= extract_missing(view, model, rows)
    answers = {}
    usual = model.description.typical_seconds
    for row in rows:
        if row.id in failures:
            continue
        try:
            examples = model.new_examples(view, [row], extract=True)
            answers[row.id] = model.answer(examples) | (findings(model, view, row.id) if are_whole else {})
        except InputError as error:
            failures[row.id] = error.reason if isinstance(error, UnreadableRow) else str(error)
            continue
        times = examples[0].times
        is_long = times is not None and 0 < usual * LONG_FOR_ONE_LABEL < np.ptp(times)
        if are_whole and is_long and "label" in answers[row.id]:
            log.warning(f"{row.id} is far longer than the training clips ({usual:g} s). --timeline labels its parts.")
    return answers


def _add_intervals(answers: Mapping[str, Answer], manifest: Manifest, margins: Mapping[str, float]) -> None:
    """None if no errors are known."""
    for row in manifest.rows:
        if answer := answers.get(row.id):
            answer["interval"] = None
            if margins:
                margin = margin_for(margins, row.category)
                answer["interval"] = [float(f"{answer['score'] + side * margin:.6g}") for side in (-1, 1)]


def _named(manifest: Manifest, row: Row) -> dict[str, Any]:
    part = {"start": row.start, "end": row.end} if row.start or row.end else {}
    return {"video": row.video or row.id} | ({"id": row.id} if manifest.is_file else {}) | part


def _context(run: Run, answers: Sequence[Mapping[str, Any]]) -> tuple[dict[str, Any], list[str]]:
    """What every answer is to be read with."""
    split = next((split for split in ("test", "val") if split in run.metrics), None)
    notes = run.cautions() + run.history.limits
    if unfamiliar := sum(each["unfamiliar"] for each in answers):
        notes.append(
            f"{count(unfamiliar, 'video')} looked unfamiliar, unlike any in training. Trust no answer for those."
        )
    if any(window["unfamiliar"] for each in answers for window in each.get("windows", [])):
        notes.append("Stretches of unfamiliar footage have no segment.")
    if not run.description.training_range:
        return {}, notes
    (low, high) = run.description.training_range
    error = split and run.metrics[split]["mae"]
    notes.append("The interval holds the true score about nine times in ten, for videos like those in training.")
    if split:
        notes.append(f"The typical error is the mean error on {run.metrics[split]['videos']} {split} videos.")
    if any(not low <= each["score"] <= high for each in answers):
        notes.append(f"A score outside {low:g} to {high:g} is beyond what training saw, and may be much further off.")
    return {"typical_error": error, "training_range": [low, high]}, notes
