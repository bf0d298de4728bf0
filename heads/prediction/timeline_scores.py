"""`heads eval --timeline`: a label head slid over long videos, against their true segments."""

from collections.abc import Sequence

from cache.view import CacheView
from data_manifests import InputError, Row
from data_manifests.errors import bullet_list
from data_manifests.segments import BACKGROUND, Segment
from heads.data import partition
from heads.data.inputs import identities
from heads.prediction.supply import extract_missing
from heads.prediction.timeline import Sliding
from heads.results.outcomes import Answer, Outcome
from heads.runs import leaks
from heads.runs.model import Model
from heads.tasks.segment_metrics import events_among, segment_statistics
from heads.tasks.segments import SegmentsTask
from pipeline.copies.fingerprinting import take_missing_fingerprints


def timeline_outcomes(view: CacheView, model: Model, sliding: Sliding) -> list[Outcome]:
    """Like prediction, it extracts what the cache lacks."""
    rows = [row for row in partition.usable_rows(view.manifest, "segments") if row.split != "train"]
    sources = identities(view, rows, model.features["backbone"])
    if not (rows := leaks.held_out_rows(model.description, view, rows, sources)):
        raise InputError(f"{view.manifest.path} has no val or test rows with segments to evaluate.")
    truths = SegmentsTask.truths_of(view.manifest, rows)
    take_missing_fingerprints(view, rows)
    kinship = leaks.kinship_with(model.description, view, rows, sources)
    leaks.refuse_seen_by_run(model.description, rows, sources, kinship)
    units = kinship.units(rows, sources)

    failures: dict[str, str] = {}
    parts, windows = sliding.cut(view, rows, failures)
    if failures := failures or extract_missing(parts, model, parts.manifest.rows):
        raise InputError(f"Some videos cannot be read:\n{bullet_list([': '.join(each) for each in failures.items()])}")
    outcomes = []
    for row in rows:
        ours, linear = _answers(model, parts, windows[row.id])
        answer, baseline = sliding.joined(windows[row.id], ours), sliding.joined(windows[row.id], linear)
        truth = truths[row.id]
        true_events = events_among(truth, [BACKGROUND, *sliding.background])
        outcome = Outcome(
            id=row.id,
            split=str(row.split),
            truth=[each._asdict() for each in truth],
            answer=answer,
            statistics=_statistics(truth, answer, sliding),
            baseline_answer=baseline,
            baseline_statistics=_statistics(truth, baseline, sliding),
            group=row.group,
            unit=units[row.id],
            sweep=sliding.steps(windows[row.id], ours).sweep(true_events, sliding.rule) if sliding.background else None,
        )
        outcomes.append(outcome)
    return outcomes


def _answers(model: Model, parts: CacheView, windows: Sequence[Row]) -> tuple[list[Answer], list[Answer]]:
    """The head's, and the baseline's."""
    ours, linear = [], []
    for window in windows:
        examples = model.new_examples(parts, [window], extract=True)
        outputs = model.outputs(examples)
        ours.append(model.answer(examples, outputs))
        linear.append(model.answer(examples, model.baseline_outputs(examples, outputs)))
    return ours, linear


def _statistics(truth: Sequence[Segment], answer: Answer, sliding: Sliding) -> list[float]:
    """All background is one, and the whole video counts."""
    background = [BACKGROUND, *sliding.background]
    said = events_among(list(map(Segment.of, answer["segments"])), background)
    start, end = answer["windows"][0]["start"], answer["windows"][-1]["end"]
    whole = [Segment(start, start, BACKGROUND), *said, Segment(end, end, BACKGROUND)]
    return segment_statistics(events_among(truth, background), whole, background)
