"""`pipe manifest` on data sets in their released layouts."""

import pickle
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from PIL import Image

from data_manifests import read_manifest
from data_manifests.annotations import read_segments
from pipeline.extraction import extract
from tests.support import Numbers, numbered_frame, refuse, succeed, view_of, write_numbered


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
    refuse("pipe manifest set --format hockey", "volleyball, nba, collective, mstcn")
    write("set/videos/4/annotations.txt", "100.jpg l_spike\n120.jpg l_serve\n")
    refuse("pipe manifest set", "annotations.txt, line 2", "r_set")
    assert not Path("manifest.csv").exists()


def dump(path, value):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(pickle.dumps(value))


def test_the_real_annotation_files_have_their_published_counts(shared):
    succeed(f"pipe manifest {shared}/data/annotations/mtl_aqa")
    assert Counter(listed("split")) == {("train",): 1059, ("test",): 353}
    assert (min(listed("score")), max(listed("score"))) == ((0,), (104.5,))
    Path("manifest.csv").unlink()
    succeed(f"pipe manifest {shared}/data/annotations/rhythmic_gymnastics")
    sizes = Counter(listed("category", "split"))
    assert sizes == {
        (kind, split): n for kind in ("Ball", "Clubs", "Hoop", "Ribbon") for split, n in [("train", 200), ("test", 50)]
    }
    for score, other in listed("score", "other"):
        assert score == pytest.approx(
            float(other["difficulty"]) + float(other["execution"]) - float(other["penalty"]), abs=0.02
        )


def test_mtl_aqa_dives_are_cut_from_the_broadcasts():
    dive = {"start_frame": 10, "end_frame": 19, "difficulty": 3.2, "final_score": np.float64(80.5)}
    dump("set/info/final_annotations_dict.pkl", {(np.int64(video), 1): dive for video in (1, 2, 3)})
    dump("set/info/train_split_0.pkl", [(1, 1), (3, 1)])
    dump("set/info/test_split_0.pkl", [(2, 1)])
    write_numbered("set/videos/01.mp4", fps=50)
    frames("set/frames/02", range(1, 30))
    assert "No video was found for 1 rows (3_1)" in succeed("pipe manifest set").stderr
    assert listed("id", "start", "end") == [("1_1", 0.2, 0.4), ("3_1", 0, None), ("2_1", 0.36, 0.76)]


def test_logo_has_scores_categories_and_segments_and_keeps_to_its_folder():
    actions = [12] * 5 + [3] * 20
    keys = [("Final_free", 0), ("../Cup_tech", 1)]
    dump(
        "set/LOGO Anno&Split/anno_dict.pkl",
        {keys[0]: ["free", 90.25, 1, [], actions], keys[1]: ["tech", 80, 1, [], np.array(actions)]},
    )
    dump("set/LOGO Anno&Split/train_split3.pkl", keys[:1])
    dump("set/LOGO Anno&Split/test_split3.pkl", keys[1:])
    frames("set/Video_result/Final_free/0", range(25), "{:05d}.jpg")
    succeed("pipe manifest set")
    assert listed("id", "video", "score", "category", "split") == [
        ("Final_free_0", "set/Video_result/Final_free/0", 90.25, "free", "train"),
        ("../Cup_tech_1", None, 80, "tech", "test"),
    ]
    for (path,) in listed("segments"):
        assert Path(path).parent == Path("manifest_segments")
        assert read_segments(Path(path)) == [(0, 0.2, "action12"), (0.2, 1, "action3")]
    refuse("pipe manifest set --split 1 --out other.csv", "no train_split1.pkl")


@pytest.mark.parametrize("as_dict", [False, True])
def test_made_up_finediving_files_in_both_forms(as_dict):
    entry = ["107b", 76.5, 3.0, np.array([2]), np.array([1, 1, 7])]
    names = ["action_type", "dive_score", "difficulty", "steps_transit_frames", "frames_labels"]
    file = "FineDiving_fine-grained_annotation" if as_dict else "fine-grained_annotation_aqa"
    keys = [("01", 4), ("Cup_Synchronised", 2)]
    dump(f"set/Annotations/{file}.pkl", dict.fromkeys(keys, dict(zip(names, entry, strict=True)) if as_dict else entry))
    dump("set/Annotations/Sub_action_Types_Table.pkl", {1: "Forward", 7: "Entry"})
    dump("set/split/train_split.pkl", keys[:1])
    dump("set/split/test_split.pkl", keys[1:])
    frames("set/frames/01/4", range(500, 503), "{:05d}.jpg")
    succeed("pipe manifest set")
    assert listed("id", "video", "group", "category")[0] == ("01_4", "set/frames/01/4", "01", "107b")
    assert [each.label for each in read_segments(Path(listed("segments")[0][0]))] == ["Forward", "Entry"]
    Path("manifest.csv").unlink()
    succeed("pipe manifest set --category '*synchronised*'")
    assert listed("id") == [("Cup_Synchronised_2",)]


def test_aqa7_finds_the_released_videos_and_keeps_further_sports():
    Path("set/Split_4").mkdir(parents=True)
    for split, sample in [("train", 1), ("test", 2)]:
        rows = np.array([[sport, sample, 50] for sport in (1, 7, 8)])
        scipy.io.savemat(f"set/Split_4/split_4_{split}_list.mat", {f"consolidated_{split}_list": rows})
    for sport in ("diving", "trampoline"):
        write_numbered(f"set/Actions/{sport}/001.avi", 2)
    succeed("pipe manifest set")
    assert listed("id", "video")[:3] == [
        ("diving_001", "set/Actions/diving/001.avi"),
        ("trampoline_001", "set/Actions/trampoline/001.avi"),
        ("sport8_001", None),
    ]


def test_aqa7_can_keep_only_the_synchronised_dives():
    Path("set/Split_4").mkdir(parents=True)
    for split, sample in [("train", 1), ("test", 12)]:
        rows = np.array([[sport, sample, 10.5 * sport] for sport in range(1, 7)])
        scipy.io.savemat(f"set/Split_4/split_4_{split}_list.mat", {f"consolidated_{split}_list": rows})
    frames("set/sync_diving_3m-out/012", range(1, 4), "img_{:05d}.jpg")
    refuse("pipe manifest set --category judo", "Categories: diving, gym_vault")
    refuse("pipe manifest set --fps 30", "--fps does not apply")
    succeed("pipe manifest set --category sync_diving_3m,SYNC_diving_10m")
    assert len(listed("id")) == 4
    assert listed("id", "video", "score", "split")[2] == (
        "sync_diving_3m_012",
        "set/sync_diving_3m-out/012",
        52.5,
        "test",
    )


def test_mstcn_prints_the_import_that_follows_and_checks_lengths():
    Path("my set/features").mkdir(parents=True)
    for name in ("a.1", "b"):
        write(f"my set/groundTruth/{name}.txt", "background\r\ncut\r\ncut\r\npour")
        np.save(f"my set/features/{name}.npy", np.random.default_rng(len(name)).normal(size=(6, 5)))
    for fold, names in [(1, ["a.1", "b"]), (2, ["b", "a.1"])]:
        for split, name in zip(("train", "test"), names, strict=True):
            write(f"my set/splits/{split}.split{fold}.bundle", f"{name}.txt")
    refuse("pipe manifest 'my set' --split 3", "Its folds: 1, 2")
    succeed(succeed("pipe manifest 'my set' --split 2 --fps 10").stdout.splitlines()[-1])
    assert listed("id", "split") == [("b", "train"), ("a.1", "test")]
    assert read_segments(Path(listed("segments")[0][0]))[1:] == [(0.1, 0.3, "cut"), (0.3, 0.4, "pour")]
    succeed("heads train per-row --backbone features")
    np.save("my set/features/b.npy", np.zeros((6, 7)))
    refuse("pipe manifest 'my set' --out other.csv", "b has 4 labels but 7 rows")
