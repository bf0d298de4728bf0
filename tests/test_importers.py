"""`pipe manifest` on data sets in their released layouts."""

from pathlib import Path

import pytest
from PIL import Image

from data_manifests import read_manifest
from pipeline.extraction import extract
from tests.support import Numbers, numbered_frame, refuse, succeed, view_of


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(text.encode())


def frames(folder, numbers, name="{}.jpg"):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number in numbers:
        Image.fromarray(numbered_frame(number)).save(Path(folder, name.format(number)))


def listed(*columns):
    return [tuple(getattr(row, column) for column in columns) for row in read_manifest("manifest.csv").rows]


def frames_of_rows():

    view = view_of()
    features = extract(view, {"numbers": Numbers(hop=1, centered=True)}).stages[0].features
    return [view.read(features, row.id)["features"][:, 8].tolist() for row in view.manifest.rows]


@pytest.mark.parametrize("arguments", ["set", "set/videos", "set --format Volleyball"])
def test_volleyball_rows_are_the_ten_frames_around_the_labelled_one(arguments):
    write("set/videos/Info.txt", "stray")
    write("set/videos/4/annotations.txt", "990.jpg r-set 1 2 3 4 standing \r\n\r\n100.jpg l_spike 1 2 3 4 moving")
    write("set/videos/0/annotations.txt", "50.jpg l-pass\n70.jpg r_spike\n")
    write("set/videos/10/annotations.txt", "30.jpg r_winpoint\n")
    frames("set/videos/4/100", range(80, 121))
    frames("set/videos/4/990", range(985, 995))
    frames("set/videos/0/50", range(48, 53))
    frames("set/videos/10/30", range(10, 51))
    notes = succeed(f"pipe manifest {arguments}").stderr
    assert "1 annotated clip without frames: 0/70" in notes
    assert "frames missing (1): 0/50" in notes
    assert listed("id", "label", "merged", "split", "group") == [
        ("0/50", "l-pass", "l_set-pass", "val", "0"),
        ("4/100", "l-spike", "l-spike", "test", "4"),
        ("4/990", "r_set", "r_set-pass", "test", "4"),
        ("10/30", "r_winpoint", "r_winpoint", "train", "10"),
    ]
    assert frames_of_rows() == [list(range(*ends)) for ends in [(48, 53), (95, 105), (985, 995), (25, 35)]]


def test_the_real_volleyball_sample_is_recognised(shared):
    assert "105 annotated clips without frames" in succeed(f"pipe manifest {shared}/data/volleyball").stderr
    assert listed("label") == [("r_winpoint",), ("r_spike",), ("l-pass",), ("l-pass",), ("r_spike",)]


def test_nba_follows_its_lists_of_games():
    write("nba/videos/218/annotations.txt", "17\t2p-layup-fail.-off.\n3 3p-succ.\n4\t2p-succ.\n")
    write("nba/videos/219/annotations.txt", "0\t3p-fail.-def.\n")
    write("nba/videos/220/annotations.txt", "0\t3p-fail.-def.\n")
    for clip, count in [("218/17", 72), ("218/3", 60), ("219/0", 72), ("220/0", 72)]:
        frames(f"nba/videos/{clip}", range(count), "{:06d}.jpg")
    write("nba/train_video_ids", "218,300,")
    refuse("pipe manifest nba", "test_video_ids is missing")
    write("nba/test_video_ids", "219,\n")
    notes = succeed("pipe manifest nba").stderr
    for phrase in ("without frames: 218/4", "neither list of ids: 220/0", "72 frames (1): 218/3", "(1): 300"):
        assert phrase in notes
    assert listed("id", "label", "split", "fps") == [
        ("218/17", "2p-layup-fail.-off.", "train", 12),
        ("218/3", "3p-succ.", "train", 12),
        ("219/0", "3p-fail.-def.", "test", 12),
    ]


def test_collective_clips_take_the_commonest_class_of_their_first_frame():
    people = {1: [1, 1, 1, 3, 6, 6], 2: [2, 2, 2], 11: [5, 4], 21: [1], 31: [2]}
    lines = [f"{frame}\t-3\t4\t50\t90\t{each}\t2\n" for frame, classes in people.items() for each in classes]
    for sequence in ("seq01", "seq05"):
        write(f"set/{sequence}/annotations.txt", "".join(lines))
        frames(f"set/{sequence}", range(1, 36), "frame{:04d}.jpg")
    notes = succeed("pipe manifest set").stderr
    assert "fewer than ten frames: seq01/31, seq05/31" in notes
    assert "DIN benchmark" in notes
    assert listed("id", "label", "merged", "split") == [
        ("seq01/1", "Talking", "Talking", "train"),
        ("seq01/11", "Walking", "Moving", "train"),
        ("seq05/1", "Talking", "Talking", "test"),
        ("seq05/11", "Walking", "Moving", "test"),
    ]
    assert frames_of_rows()[1] == list(range(11, 21))


def test_a_wrong_line_or_format_is_named_and_writes_nothing():
    write("set/videos/4/annotations.txt", "100.jpg l_spike\n")
    refuse("pipe manifest set", "no usable clips", "without frames: 4/100")
    refuse("pipe manifest set --format nba", "train_video_ids is missing")
    refuse("pipe manifest set --format collective", "no usable clips in the collective layout")
    refuse("pipe manifest set --format hockey", "volleyball, nba, collective, folder")
    write("set/videos/4/annotations.txt", "100.jpg l_spike\n120.jpg l_serve\n")
    refuse("pipe manifest set", "annotations.txt, line 2", "r_set")
    assert not Path("manifest.csv").exists()
