import random
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from data_manifests import InputError, Row, read_manifest
from data_manifests.splits import make_split
from tests.support import refuse, succeed, write_manifest

CLEAN = "video,id,label,score,split,start,end\nclips/é 1.mp4,001,None,7.5,val,83.5,90\nb.mp4,2,NA,-1,test,,\n"


def test_every_column_is_read_and_others_are_kept():
    write_manifest(
        "m.csv",
        "video,id,label,score,segments,split,group,start,end,category,fps,Judge",
        "frames/a,001,spike,88.25,seg/a.csv,train,m1,1.5,3,free,50,Kim",
    )
    assert read_manifest("m.csv").rows == [
        Row(2, "001", "frames/a", "spike", 88.25, "seg/a.csv", "train", "m1", 1.5, 3.0, "free", 50.0, {"Judge": "Kim"})
    ]


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";").replace(".5", ",5"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("video,id", " Video ,ID").replace(",val,", ",Validation,").replace("test", "TEST "),
        "Finals, 2026\n\n" + CLEAN.replace("\nb", "\n,,,,,,\n\nb"),
        "Video\n" + CLEAN,
        CLEAN.replace("clips/", ".\\clips\\").replace("83.5", "1:23.5").replace("7.5", '"7,5"'),
    ],
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(saved):
    Path("clean.csv").write_bytes(CLEAN.encode())
    Path("saved.csv").write_bytes(saved.encode())
    clean, other = ([replace(row, number=0) for row in read_manifest(name).rows] for name in ("clean.csv", "saved.csv"))
    assert other == clean
    assert [(row.id, row.label, row.score, row.start) for row in clean] == [
        ("001", "None", 7.5, 83.5),
        ("2", "NA", -1, 0),
    ]


def test_all_problems_are_listed_at_once_with_their_rows():
    write_manifest(
        "m.csv",
        "video,score,split,start,end",
        "a.mp4,high,train,,",
        "a.avi,1,dev,,",
        'c.mp4,"1,234",,5,2',
        ",3,,,",
        "d.mp4,7,5,test,1,2",
        "e.mp4,nan,,-1,",
    )
    with pytest.raises(InputError) as raised:
        read_manifest("m.csv")
    for phrase in (
        "row 2: score 'high'",
        "row 3: split 'dev'",
        "row 3: the id 'a' is already used in row 2",
        "row 4: score '1,234' could have a decimal or a thousands",
        "row 4: end '2' must come after",
        "row 5 names no video",
        "row 6 has more cells",
        "row 7: score 'nan'",
        "row 7: start '-1'",
    ):
        assert phrase in str(raised.value)


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        (b"file,score\na,1\n", "no header row"),
        (b"video\n", "no rows"),
        (b"video\n\xe9.mp4", "UTF-8"),
        (b'video\n"a\nb', "quot"),
    ],
)
def test_an_unusable_file_names_its_cause(content, phrase):
    Path("manifest.csv").write_bytes(content)
    refuse("pipe status", "manifest.csv", phrase)


def test_default_ids_and_one_spelling_for_each_label():
    write_manifest("m.csv", "video,start,end,label", "x/a.MP4,,,Set", "take.2,,,set", "b.mp4,0,2,set", "b.mp4,2,,SET")
    rows = read_manifest("m.csv").rows
    assert [row.id for row in rows] == ["x/a", "take.2", "b@0-2", "b@2-end"]
    assert {row.label for row in rows} == {"set"}


def touch(*paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def test_a_folder_becomes_a_manifest_with_sub_folders_as_labels():
    touch("v/set/10.mp4", "v/set/2.MOV", "v/set/._2.MOV", "v/set/2.jpg", "v/=SUM(1)/clip/1.jpg", "v/top.avi", "v/a.txt")
    succeed("pipe manifest v")
    listed = [(row.video, row.label) for row in read_manifest("manifest.csv").rows]
    assert listed == [
        ("v/=SUM(1)/clip", "=SUM(1)"),
        ("v/set/2.MOV", "set"),
        ("v/set/10.mp4", "set"),
        ("v/top.avi", None),
    ]
    assert ",'=SUM(1)," in Path("manifest.csv").read_text()
    refuse("pipe manifest v", "already exists")


def test_split_folders_and_names_that_differ_only_in_extension():
    touch("v/train/hug/a.mp4", "v/train/hug/a.avi", "v/Test/kick/a.mp4")
    succeed("pipe manifest v --out lists/m.csv")
    manifest = read_manifest("lists/m.csv")
    assert sorted((row.split, row.label) for row in manifest.rows) == [
        ("test", "kick"),
        ("train", "hug"),
        ("train", "hug"),
    ]
    assert all(manifest.video_path(row).exists() for row in manifest.rows)


@pytest.mark.parametrize("seed", range(10))
def test_a_made_split_cuts_no_group_or_file_and_ignores_row_order(seed):
    rng = random.Random(seed)
    rows = [
        Row(n, str(n), f"{rng.randrange(200)}.mp4", score=rng.random(), group=rng.choice([None, f"g{n % 30}"]))
        for n in range(80)
    ]
    split = make_split(rows, [row.video for row in rows])
    for a in rows:
        assert all(split[a.id] == split[b.id] for b in rows if a.video == b.video or (a.group and a.group == b.group))
    assert set(split.values()) == {"train", "val", "test"}
    rng.shuffle(rows)
    assert make_split(rows, [row.video for row in rows]) == split


@pytest.mark.parametrize("sizes", [(5, 55), (55, 5), (1, 50, 2), (3, 3)])
def test_a_made_split_of_few_groups_trains_on_the_most(sizes):
    rows = [
        Row(0, f"{group}-{n}", score=group, group=str(group)) for group, size in enumerate(sizes) for n in range(size)
    ]
    made = Counter(make_split(rows, range(len(rows))).values())
    assert made["train"] >= max(sizes)
    assert made["test"]


def test_a_made_split_spreads_the_scores():
    rows = [Row(n, f"v{n}", score=float(n)) for n in range(100)]
    split = make_split(rows, range(100))
    assert Counter(split.values()) == {"train": 65, "test": 20, "val": 15}
    assert Counter(int(row.score) // 25 for row in rows if split[row.id] == "test") == dict.fromkeys(range(4), 5)
