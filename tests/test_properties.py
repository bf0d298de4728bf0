"""What must hold for any input: time sampling, cache keys, the manifest reader and the metrics."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cache.recipe import Footage, Recipe, Source
from data_manifests import InputError, read_manifest
from data_manifests.table import plain_spelling, write_table
from heads.tasks import segment_metrics
from heads.tasks.score import spearman
from heads.tasks.segment_metrics import EDIT, FIRST_HITS, FOUND, RIGHT, SAID_EVENTS, SEGMENTS, TRUE_EVENTS, runs_of
from pipeline import sampling
from pipeline.sampling import TIME_TOLERANCE, Part
from tests.runs import segments_of

seeded = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture]
)
some = st.integers(1, 40)
SAMPLINGS = st.one_of(
    st.builds(sampling.Windows, st.floats(0.5, 100), st.integers(8, 32), st.integers(1, 4), some, st.none() | some),
    st.builds(sampling.Windows, hop=some, centered=st.just(True)),
    st.builds(sampling.StretchedWindows, some),
    st.builds(sampling.WindowMiddles, st.builds(sampling.Windows, hop=st.none(), clips=some)),
    st.builds(sampling.KeyFrames, st.floats(0.05, 30)),
    st.builds(sampling.Frames, st.none() | some),
    st.builds(sampling.FramePasses, st.none() | some),
    st.builds(sampling.SteppedFrames, some, st.just(0)),
)


@st.composite
def parts(draw):
    edges = np.cumsum([0, *draw(st.lists(st.floats(0.004, 0.5), min_size=1, max_size=120))])
    start = draw(st.just(0.0) | st.floats(0, 0.7)) * edges[-1]
    return Part.of(
        edges, start, draw(st.none() | st.floats(0.1, 1).map(lambda share: start + share * (edges[-1] - start)))
    )


@settings(seeded, max_examples=500)
@given(SAMPLINGS, parts())
def test_rows_exist_run_forwards_and_use_only_the_parts_frames(rule, part):
    rows = rule.rows(part)
    assert len(rows.times) >= 1 and len(rows.frames) == -(-len(rows.times) // rows.steps_per_item)
    assert (part.start <= rows.times[:, 0]).all() and (rows.times[:, 0] <= rows.times[:, 1]).all()
    assert (rows.times[:, 1] <= part.end).all() and (np.diff(rows.times, axis=0) >= 0).all()
    assert (np.diff(rows.frames) >= 0).all() and (np.diff(rows.frames, axis=0) >= 0).all()
    assert (part.edges[rows.frames + 1] > part.start).all() and (
        part.edges[rows.frames] < part.end + TIME_TOLERANCE
    ).all()


@seeded
@given(st.floats(0.5, 100), st.integers(8, 32), some, parts())
def test_windows_show_what_is_on_screen_at_their_times_and_cover_the_ending(fps, window, hop, part):
    rows = sampling.Windows(fps, window, 1, hop).rows(part)
    assert rows.times[-1, 1] >= part.end - TIME_TOLERANCE
    for (start, _), first in zip(rows.times, rows.frames[:, 0], strict=True):
        assert part.edges[first] - 2 * TIME_TOLERANCE <= start <= part.edges[first + 1] + TIME_TOLERANCE


values = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=4)
options = st.dictionaries(st.text(max_size=2), values, max_size=4)
sources = st.builds(
    lambda digest, start, length: Source(digest, start, length and start + length),
    st.sampled_from("ab"),
    st.integers(0, 9),
    st.none() | st.integers(1, 5),
)


@seeded
@given(options, options)
def test_a_recipes_key_follows_its_content_and_nothing_else(first, second):
    a, b = (Recipe("x", 1, {}, inputs={"read": Recipe("y", 1, each)}) for each in (first, second))
    assert (a.key == b.key) == (repr(sorted(first.items())) == repr(sorted(second.items())))
    assert Recipe("x", 1, dict(reversed(first.items()))).key == Recipe("x", 1, first).key
    assert Recipe.from_json(json.loads(json.dumps(a.to_json()))).key == a.key
    assert len({a.key, replace(a, version=2).key, replace(a, weights="w").key, replace(a, extractor="z").key}) == 4


@seeded
@given(st.lists(sources, max_size=6), sources)
def test_source_keys_and_overlaps_agree_with_plain_comparisons(seen, new):
    shared = [
        each
        for each in seen
        if each.digest == new.digest and max(each.start, new.start) < min(each.end or 99, new.end or 99)
    ]
    assert Footage(seen).overlapping(new) in (shared or [None])
    assert [each.key == replace(new, start=float(new.start)).key for each in seen] == [each == new for each in seen]


words = st.text(st.characters(categories=["L", "N", "P", "S"], include_characters=" \n"), min_size=1, max_size=8)
labels = words.map(str.strip).filter(lambda text: text and not text.startswith(("#", "'")))
sheet_rows = st.lists(
    st.tuples(labels, st.integers(-99_999, 99_999)),
    min_size=1,
    max_size=5,
    unique_by=lambda row: plain_spelling(row[0]),
)


@seeded
@given(
    sheet_rows, st.sampled_from(",;\t|"), st.sampled_from(["\n", "\r\n", "\r"]), st.booleans(), st.sampled_from([0, 1])
)
def test_any_way_of_saving_gives_the_rows_that_we_write(rows, separator, ending, is_european, quoting):
    write_table(
        Path("clean.csv"), ["id", "label", "score"], [(n, label, score / 100) for n, (label, score) in enumerate(rows)]
    )
    with Path("saved.csv").open("w", encoding="utf-8-sig" if is_european else "utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=separator, lineterminator=ending, quoting=quoting)
        writer.writerows([["My video scores", "", ""], ["Score ", "ID", "LABEL"]])
        for n, (label, score) in enumerate(rows):
            writer.writerows([[str(score / 100).replace(".", "," if is_european else "."), n, label], ["", "", ""]])
    clean, saved = (
        [(row.id, row.label, row.score) for row in read_manifest(name).rows] for name in ("clean.csv", "saved.csv")
    )
    assert saved == clean == [(str(n), label, score / 100) for n, (label, score) in enumerate(rows)]


@settings(seeded, max_examples=300)
@given(st.lists(st.sampled_from([*',;"\n\r:.-1e \0é²٣', "9" * 400, "video", "start", "score", "fps"]), max_size=20))
def test_any_text_under_a_header_is_read_or_refused_with_a_message(pieces):
    Path("any.csv").write_text("video,start,score,fps\na," + "".join(pieces), encoding="utf-8")
    try:
        rows = read_manifest("any.csv").rows
    except InputError as error:
        assert "any.csv" in str(error)
    else:
        assert all(np.isfinite([row.start, row.score or 0, row.fps]).all() and row.start >= 0 for row in rows)


@seeded
@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5), st.integers(0, 3)), min_size=3, max_size=15))
def test_weighted_spearman_is_scipys_on_the_repeated_videos(videos):
    table = np.array(videos, float)
    repeated = table[:, :2].repeat(table[:, 2].astype(int), axis=0)
    with np.errstate(invalid="ignore"):
        found = spearman(table, table[None, :, 2])[0]
    if len(repeated) and np.ptp(repeated, axis=0).all():
        assert found == pytest.approx(scipy.stats.spearmanr(*repeated.T).statistic, abs=1e-9)
    else:
        assert np.isnan(found)


@seeded
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=30), st.integers(2, 4))
def test_segment_metrics_are_bounded_perfect_on_the_truth_and_blind_to_the_rate(rows, rate):
    truth, guess = np.array(rows).T

    def segment_statistics(truth, guess, background):
        return np.array(
            segment_metrics.segment_statistics(segments_of(truth), segments_of(guess), list(map(str, background)))
        )

    found, actions = segment_statistics(truth, guess, [0]), np.count_nonzero(runs_of(truth)[:, 2])
    assert 0 <= found[EDIT] <= 100 and found[EDIT] == segment_statistics(guess, truth, [0])[EDIT]
    assert (np.diff(found[FIRST_HITS:]) <= 0).all() and 2 * found[FIRST_HITS] <= found[SEGMENTS]
    assert segment_statistics(truth, truth, [0]).tolist() == [
        len(rows),
        len(rows),
        100,
        2 * actions,
        *[actions] * 3,
        0,
        *[actions] * 3,
    ]
    faster = segment_statistics(truth.repeat(rate), guess.repeat(rate), [0])
    assert found[FOUND] <= min(found[TRUE_EVENTS], found[SAID_EVENTS])
    assert faster[RIGHT] == rate * found[RIGHT] and faster[EDIT:].tolist() == found[EDIT:].tolist()
