"""The files of annotation tools, in and out, and the manifests that pair them with videos."""

import json
import shutil
from pathlib import Path

import numpy as np
import pympi
import pytest
import xmlschema

from data_manifests import InputError, read_manifest
from data_manifests.annotations import Choice, read_segments, segments_of
from data_manifests.annotations.formats import WRITERS
from data_manifests.segments import Segment
from tests.support import refuse, succeed, write_manifest, write_video

EVENTS = [Segment(0, 1.25, '<b>Tor</b> & "so" --> ]]>'), Segment(1.25, 2, "=ゴール"), Segment(3700.5, 3701, "a/../b")]


@pytest.fixture
def samples(shared):
    return shared / "data" / "annotation_tools"


def touch(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(name)


def segments_by_id():
    manifest = read_manifest("manifest.csv")
    return {row.id: segments_of(manifest, row) if row.segments else None for row in manifest.rows}


def test_elans_sample_reads_as_pympi_has_it_and_asks_for_a_tier(samples):
    path = samples / "elan_sample.eaf"
    with pytest.raises(InputError, match=r"Choose among the tiers 'text'.*'gestures'.*segments_tiers"):
        read_segments(path)
    for tier in ("text", "gestures"):
        theirs = sorted(pympi.Eaf(path).get_annotation_data_for_tier(tier))
        expected = [(start / 1000, end / 1000, value.strip()) for start, end, value in theirs if value.strip()]
        assert read_segments(path, choice=Choice(tier.upper())) == expected
    sentences = np.array([each[:2] for each in read_segments(path, choice=Choice("text"))])
    for tier in ("words-timesub", "words-symsub"):  # with slots that have no time, and with references
        words = read_segments(path, choice=Choice(tier))
        assert len(words) > len(sentences)
        assert all(
            ((sentences[:, 0] <= start) & (end <= sentences[:, 1])).any() and start < end for start, end, _ in words
        )
    assert read_segments(path, choice=Choice("words-pos")) == [(2.6, 3.2, "adj"), (3.2, 3.8, "adj"), (3.8, 4.4, "n")]


def test_elans_origin_is_added_and_a_tier_without_text_gives_its_name():
    eaf = pympi.Eaf()
    eaf.add_linked_file("file:///C:/a%20b.mp4", mimetype="video/mp4", time_origin="1500")
    eaf.add_tier("goals")
    eaf.add_annotation("goals", 1000, 2000, "")
    eaf.to_file("any.eaf")
    touch("videos/A b.mov", "videos/other.mp4")
    succeed("pipe manifest videos --annotations any.eaf")
    assert segments_by_id() == {"videos/A b": [(2.5, 3.5, "goals")], "videos/other": None}


def test_sportscodes_sample_in_either_encoding(samples):
    expected = [(3.6, 9.7, "PASS"), (68.3, 74.5, "PASS"), (103.6, 109.6, "SHOT")]
    assert read_segments(samples / "sportscode.xml") == expected
    Path("wide.xml").write_text((samples / "sportscode.xml").read_text().replace("3.6<", "3,6<"), encoding="utf-16")
    assert read_segments(Path("wide.xml")) == expected
    assert read_segments(Path("wide.xml"), choice=Choice(labels="shot")) == expected[2:]
    assert read_segments(Path("wide.xml"), choice=Choice(tiers="Klaas Nøme")) == expected[:1]


def test_label_studios_sample_has_its_rate_and_an_export_is_asked_for_it(samples):
    path = samples / "label_studio_annotation.json"
    with pytest.raises(InputError, match="Choose among the labels 'Car', 'croquet_ball'"):
        read_segments(path)
    assert read_segments(path, choice=Choice(labels="croquet_ball")) == [(0.16, 0.6, "croquet_ball")]

    car = {"id": 1, "result": json.loads(path.read_text())["annotation"]["result"][:1]}
    tasks = [
        {"data": {"video": "/data/upload/3/0a1b2c3d-first_half.mp4"}, "annotations": [car, {"was_cancelled": True}]},
        {"data": {"video": "/data/local-files/?d=x/nothing.mp4"}, "annotations": [{"id": 2, "result": []}]},
        {"data": {"video": "https://example.org/not%20yet.mp4"}, "annotations": []},
    ]
    Path("export.json").write_text(json.dumps(tasks))
    touch("first half.mp4", "nothing.mp4", "not yet.mp4")
    refuse("pipe manifest . --annotations export.json", "does not give their rate", "--annotation-fps")
    succeed("pipe manifest . --annotation-fps 20")
    assert segments_by_id() == {"first half": [(0, 0.5, "Car")], "not yet": None, "nothing": []}


def test_boris_tabular_sample_under_a_preamble_of_any_length(samples):
    expected = [(3.3, 7.75, "s"), (9.9, 16.2, "s"), (18.35, 24.475, "s"), (38.425, 46.1, "s")]
    assert read_segments(samples / "boris_tabular.csv") == expected
    assert read_segments(samples / "boris_tabular.csv", choice=Choice("subject2")) == expected[3:]
    text = (samples / "boris_tabular.csv").read_text()
    Path("long.csv").write_text("variable,1\n" * 60 + text.replace("(s),0.0", "(s),3.3"))
    assert read_segments(Path("long.csv"))[0] == (0, 4.45, "s")
    Path("semicolons.csv").write_text(text.replace(",", ";"))
    assert read_segments(Path("semicolons.csv")) == expected
    Path("unpaired.csv").write_text(text.rstrip().rpartition("\n")[0])
    with pytest.raises(InputError, match="row 26: 's' starts and never stops"):
        read_segments(Path("unpaired.csv"))


def test_boris_aggregated_sample_runs_one_clock_through_two_videos(samples):
    shutil.copy(samples / "boris_aggregated.tsv", ".")
    names = ["video_test_25fps_180s", "video_test_25fps_360s"]
    with pytest.raises(InputError, match="on one clock"):
        read_segments(Path("boris_aggregated.tsv"), Path(f"{names[1]}.mp4"))
    for name, seconds in zip(names, (180, 360), strict=True):
        write_video(f"{name}.mp4", [np.zeros((16, 16, 3), np.uint8)] * seconds, fps=1)
    succeed("pipe manifest .")
    first, second = segments_by_id().values()
    assert first[2:4] == [(26.775, 31.475, "s"), (32.825, 32.825, "p")] and len(first) == 6
    assert second[0] == (47.765, 73.49, "s") and (100.965, 114.215, "s") in second and len(second) == 11


def test_a_newer_boris_export_states_its_lengths_and_two_coders_need_a_choice():
    header = (
        "Observation id,Source,Time offset (s),Media duration (s),Subject,Behavior,Behavior type,Start (s),Stop (s)"
    )
    lines = [
        f"{coder},player #1:C:/a.mp4;C:/b.mp4,0,10.0;20.0,x,run,STATE,8,{end}"
        for coder, end in [("one", 12), ("two", 13)]
    ]
    path = write_manifest("all.csv", header, *lines)
    with pytest.raises(InputError, match="coded more than once: 'one', 'two'"):
        read_segments(path, Path("b.mp4"))
    assert [read_segments(path, Path(f"{name}.mp4"), Choice("two")) for name in "ab"] == [
        [(8, 10, "run")],
        [(0, 3, "run")],
    ]
    with pytest.raises(InputError, match="none of them is c"):
        read_segments(path, Path("c.mp4"))


@pytest.mark.parametrize("events", [EVENTS, []])
@pytest.mark.parametrize("suffix", WRITERS)
def test_what_is_written_reads_back_the_same(suffix, events, samples):
    out = Path(f"events{suffix}")
    out.write_text(WRITERS[suffix](events, Path("my match #1.mp4"), out), encoding="utf-8")
    assert read_segments(out) == events
    if suffix == ".eaf":
        xmlschema.XMLSchema(samples / "EAFv3.0.xsd").validate(out)
        assert [each[2] for each in pympi.Eaf(out).get_annotation_data_for_tier("events")] == [e.label for e in events]


HOSTILE = {
    "deep.xml": "<a>" * 1_000_000,
    "deep.json": "[" * 1_000_000,
    "entities.eaf": '<!DOCTYPE a [<!ENTITY b "bb"><!ENTITY c "&b;&b;">]><ANNOTATION_DOCUMENT>&c;</ANNOTATION_DOCUMENT>',
    "shape.json": '[{"annotations": [{"result": 3}]}]',
    "huge.xml": None,
}


@pytest.mark.parametrize("name", HOSTILE)
def test_hostile_files_are_refused(name):
    with Path(name).open("w") as file:
        file.write(HOSTILE[name]) if HOSTILE[name] else file.truncate(60_000_000)
    with pytest.raises(InputError, match=r"nested|entity|not as its tool|larger than"):
        read_segments(Path(name))


def test_pairing_passes_over_other_files_and_never_guesses(samples):
    touch("videos/a.mp4", "videos/b.mp4")
    Path("videos/a.xml").write_text("<NonRealTimeMeta/>")
    Path("coded").mkdir()
    shutil.copy(samples / "sportscode.xml", "coded/A.xml")
    shutil.copy(samples / "sportscode.xml", "coded/c.xml")
    assert "No one video fits c.xml" in succeed("pipe manifest .").stderr
    assert [(row.segments, row.label) for row in read_manifest("manifest.csv").rows] == [
        ("coded/A.xml", None),
        (None, None),
    ]
    write_manifest("coded/a.csv", "start,end,label", "0,1,x")
    refuse("pipe manifest videos --annotations coded --out other.csv", "are both about")


def test_columns_come_from_names_and_splits_from_lists():
    touch("v/s01_kick.avi", "v/s01_hug.avi", "v/s02_kick.avi", "v/odd one.avi")
    write_manifest("train.txt", "\ufeffs01_kick.avi 3", "", "S01_HUG", "gone.avi")
    write_manifest("test.txt", "v\\s02_kick.avi")
    command = r"pipe manifest v --match '(?P<Group>s\d+)_(?P<label>[a-z]+)' --split-list train=train.txt".replace(
        r"\d", "[0-9]"
    )
    refuse(f"{command} --split-list test=train.txt", "both train and test")
    notes = succeed(f"{command} --split-list test=test.txt").stderr
    assert "gone.avi" in notes and "odd one.avi" in notes
    rows = [(row.group, row.label, row.split) for row in read_manifest("manifest.csv").rows]
    assert rows == [(None, None, None), ("s01", "hug", "train"), ("s01", "kick", "train"), ("s02", "kick", "test")]
    refuse("pipe manifest v --match '(x' --out other.csv", "not a regular expression")
    refuse("pipe manifest v --match 'x' --out other.csv", "named after columns")
