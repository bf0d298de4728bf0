"""Numbers, times and workbooks as people save them, and a user's own sheet joined to a folder."""

import datetime
import json
import unicodedata
import zipfile
from pathlib import Path

import h5py
import numpy as np
import openpyxl
import pytest

from data_manifests import InputError, read_manifest
from data_manifests.annotations import read_segments
from data_manifests.polygons import read_formations
from data_manifests.segments import Segment
from tests.support import refuse, succeed, view_of, write_manifest


def workbook(path, *lines, prepare=None):
    book = openpyxl.Workbook()
    for line in lines:
        book.active.append(line)
    if prepare:
        prepare(book)
    book.save(path)
    return path


@pytest.mark.parametrize(
    ("separator", "cells", "expected"),
    [
        (";", ["1,234", "2"], [1.234, 2]),
        ("\t", ["1,234", "87,5"], [1.234, 87.5]),
        (";", ["1.234", "87.5"], [1.234, 87.5]),
        (";", ["1.234,5", "1 234,5", "1'234.5", "1.234.567"], [1234.5] * 3 + [1234567]),
        ("\t", ["1,234.5", "\N{MINUS SIGN}3", "1E2", "0,125"], [1234.5, -3, 100, 0.125]),
        ("\t", ["1,234", "2"], "1.234 or 1234"),
        (";", ["1.234", "87,5"], "1,234 or 1234"),
        (";", ["12,34,5"], "not a number"),
    ],
)
def test_a_columns_other_numbers_settle_its_decimal_mark_and_doubt_is_an_error(separator, cells, expected):
    write_manifest("manifest.csv", f"id{separator}score", *(f"{n}{separator}{cell}" for n, cell in enumerate(cells)))
    if isinstance(expected, str):
        with pytest.raises(InputError, match=f"row 2: score .*{expected}"):
            read_manifest("manifest.csv")
    else:
        assert [row.score for row in read_manifest("manifest.csv").rows] == expected


def test_a_workbook_reads_like_its_csv():
    def prepare(book):
        sheet = book.active
        sheet.merge_cells("A1:D1")
        sheet.merge_cells("G4:G5")
        sheet["A4"].number_format = "000"
        sheet["E4"].number_format, sheet["E5"].number_format = "mm:ss.0", "h:mm"
        book.create_sheet("notes").append(["nothing to see"])

    workbook(
        "manifest.xlsx",
        ["Season 2026"],
        [],
        ["ID", " Video", "Score", "LABEL", "start", "Split", "group"],
        [
            7,
            "clips\\é.mp4",
            0.1 + 0.2,
            "None",
            datetime.time(0, 1, 23, 500_000),
            "Validation",
            datetime.date(2026, 5, 1),
        ],
        [8.0, "b.mp4", "87,5", "NA", datetime.time(1, 23), "TEST"],
        prepare=prepare,
    )
    header = ("Season 2026", "", "id,video,score,label,start,split,group")
    write_manifest(
        "manifest.csv", *header, "007,clips/é.mp4,0.3,None,83.5,val,2026-05-01", "8,b.mp4,87.5,NA,83,test,2026-05-01"
    )
    assert read_manifest("manifest.xlsx").rows == read_manifest("manifest.csv").rows
    workbook("parts.xlsx", ["Start", "End", "Label"], [0, "0:01,5", "a"], ["1.5 s", datetime.timedelta(hours=1), "b"])
    assert read_segments(Path("parts.xlsx")) == [Segment(0, 1.5, "a"), Segment(1.5, 3600, "b")]


def test_what_a_workbook_leaves_in_doubt_is_named():
    workbook("a.xlsx", ["id", "score", "label"], ["a", "=1+1"], ["b", 2, "#N/A"], ["c", datetime.date(2026, 5, 8)])
    refuse(
        "pipe status --manifest a.xlsx",
        "3 problems",
        "row 2: score is #UNCOMPUTED",
        "row 3: label is #N/A",
        "'2026-05-08'",
    )
    workbook("b.xlsx", ["id"], ["a"], prepare=lambda book: book.create_sheet("test").append(["id"]))
    refuse("pipe status --manifest b.xlsx", "several sheets", "'test'")
    for name in ("c.xlsx", "d.xls"):
        Path(name).write_text("id\na")
        refuse(f"pipe status --manifest {name}", "CSV UTF-8")


def test_accents_match_however_they_are_encoded():
    composed, decomposed = (unicodedata.normalize(form, "Zoë") for form in ("NFC", "NFD"))
    Path(composed).mkdir()
    Path(composed, f"{decomposed} 1.mp4").write_text("x")
    write_manifest(
        "manifest.csv", "video,label,id", f"{decomposed}/{composed} 1.mp4,{composed},", f",{decomposed}\u200b,b"
    )
    view = view_of()
    assert list(view.sources.known) == [f"{composed}/{composed} 1"]
    assert len({row.label for row in view.manifest.rows}) == 1


def test_a_users_sheet_is_joined_to_a_folder_and_what_does_not_match_is_listed():
    names = ["a/007.mp4", "a/Final Zoë.MOV", "a/twin.mp4", "b/twin.mp4", "b/long.mp4", "b/forgotten.mp4", "b/v1.2.mp4"]
    for name in names:
        Path("videos", name).parent.mkdir(parents=True, exist_ok=True)
        Path("videos", name).write_text(name)
    lines = [
        "7;1,125;80,5;;",
        "final  zoë;2;70;;",
        "twin.mp4;3;60;;",
        "D:\\share\\b\\twin.mp4;4;50;;",
        "typo.mp4;5;40;;",
    ]
    lines += ["videos/b/long;6;30;0:10;0:20", "long.mp4;7;20;0:20;0:30", "v1.2;8;10;;"]
    write_manifest("sheets/scores.csv", "Results", "File;Difficulty;Total;From;End", *lines)
    command = "pipe manifest videos --table sheets/scores.csv --out data/manifest.csv"
    refuse(command, "--column video=NAME")
    refuse(f"{command} --column video=File --column score=Sum", "no column named 'sum'", "Total")
    notes = succeed(f"{command} --column video=File --column score=total --column start=From").stderr
    for phrase in (
        "row 5: 'twin.mp4' could be a/twin.mp4 or b/twin.mp4",
        "row 7: 'typo.mp4'",
        "  b/forgotten.mp4",
        "  a/twin.mp4",
    ):
        assert phrase in notes
    manifest = read_manifest("data/manifest.csv")
    assert [(row.video.removeprefix("../videos/"), row.score, row.start, row.label) for row in manifest.rows] == [
        ("a/007.mp4", 80.5, 0, "a"),
        ("a/Final Zoë.MOV", 70, 0, "a"),
        ("b/twin.mp4", 50, 0, "b"),
        ("b/long.mp4", 30, 10, "b"),
        ("b/long.mp4", 20, 20, "b"),
        ("b/v1.2.mp4", 10, 0, "b"),
        ("a/twin.mp4", None, 0, "a"),
        ("b/forgotten.mp4", None, 0, "b"),
    ]
    assert manifest.with_target("score", "difficulty").rows[0].score == 1.125

    workbook("twice.xlsx", ["File", "Score"], [7, 1], ["007.mp4", 2], ["long", "high"])
    refuse("pipe manifest videos --table twice.xlsx --column video=File", "row 3: the id", "row 4: score 'high'")
    assert not Path("manifest.csv").exists()


def test_the_problems_of_all_segment_files_are_listed_at_once():
    for name, line in (("a", "2,1,x"), ("b", "0,soon,x")):
        write_manifest(f"{name}.csv", "start,end,label", line)
        Path(f"{name}.mp4").write_text(name)
    write_manifest("manifest.csv", "video,segments,split", "a.mp4,a.csv,train", "b.mp4,b.csv,test")
    refuse("heads train mstcn --backbone i3d", "a.csv has 1 problem", "b.csv has 1 problem")


def test_input_past_a_limit_is_refused_without_being_read():
    write_manifest("manifest.csv", "id", "a")
    with Path("big.csv").open("wb") as file:
        file.truncate(10**9)
    refuse("pipe status --manifest big.csv", "300 MB")
    Path("long.csv").write_text("id\n" + "a\n" * 3_000_000)
    refuse("pipe status --manifest long.csv", "1,000,000 rows")
    write_manifest("parts.csv", "start,end,label", *(f"{n},{n + 1},a" for n in range(20_001)))
    with pytest.raises(InputError, match="20,000 rows"):
        read_segments(Path("parts.csv"))
    with h5py.File("big.h5", "w") as file:
        file.create_dataset("a", (10**7, 1024), "f4", chunks=(10, 1024))
    refuse("pipe import big big.h5", "41.0 GB; the limit is 4 GB")
    with zipfile.ZipFile("lying.npz", "w") as archive, archive.open("a.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<f4", "fortran_order": False, "shape": (10**12, 1024)})
    refuse("pipe import big lying.npz", "cannot be read")
    workbook("wide.xlsx", ["id"], prepare=lambda book: book.active.cell(1_000_000, 16_000, "stray"))
    refuse("pipe status --manifest wide.xlsx", "5,000,000 cells")
    refuse("pipe extract-i3d --window 256 --stride 1000", "at most 4,096")


def test_lines_of_totals_are_no_videos_but_a_video_of_that_name_is():
    lines = ["id,score", "Max,7", "Mean streets,8", "Grand Total:,15", "AVERAGE,7.5", "Max ,8"]
    assert [row.id for row in read_manifest(write_manifest("ids.csv", *lines)).rows] == ["Max", "Mean streets"]
    write_manifest("manifest.csv", "video,score", "a.mp4,1", "Total,1")
    assert len(read_manifest("manifest.csv").rows) == 1
    Path("Total").touch()
    assert len(read_manifest("manifest.csv").rows) == 2
    assert read_segments(write_manifest("parts.csv", "start,end,label", "0,1,lift", "Total,1,")) == [(0, 1, "lift")]


def test_a_labelme_shape_type_may_be_in_any_case_but_not_unknown():
    def formation(kind):
        shapes = [{"shape_type": kind, "points": [[0, 0], [8, 0], [0, 8]]}]
        Path("1.json").write_text(json.dumps({"imageWidth": 8, "imageHeight": 8, "shapes": shapes}))
        return read_formations(Path("1.json"))[0].vertices

    assert formation("Polygon ") == formation("polygon") == [(0, 0), (1, 0), (0, 1)]
    assert formation("POINT") == []
    with pytest.raises(InputError, match="'poligon'"):
        formation("poligon")
