import csv
import io
import json
import shutil
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from heads.prediction import predict
from heads.prediction.overlay import people_at
from heads.runs.explanation import Timed
from pipeline.extractors import EXTRACTORS
from tests.runs import predictions, saved
from tests.scenes import LABELS, scene
from tests.support import few_epochs, finish, refuse, start, succeed, write_manifest, write_video

pytestmark = pytest.mark.usefixtures("scenes")


def answers(command):
    return json.loads(succeed(f"heads predict {command} --json").stdout)


def move_away(monkeypatch, video="videos/20.mp4"):
    """To another folder, with only the run and a renamed video."""
    shutil.copytree("run", "elsewhere/copied")
    shutil.copy(video, "elsewhere/tomorrow's.mp4")
    for name in ("run", "feature_cache", "videos"):
        shutil.rmtree(name)
    monkeypatch.chdir("elsewhere")
    return [row for row in predictions("copied") if row["id"] == video.removesuffix(".mp4")]


@pytest.mark.parametrize("head", ["ridge", "usdl", "core", "tsa", "pool", "mstcn", "asrf", "per-row"])
def test_a_renamed_test_video_gets_its_row_of_predictions_csv_with_nothing_but_the_run(head, monkeypatch):
    succeed(f"heads train {head} --backbone grid {few_epochs(head)} --train-on train+val --out run")
    rows = move_away(monkeypatch)
    (answer,) = answers("""copied "tomorrow's.mp4" """)
    assert answer["video"] == "tomorrow's.mp4"
    if "score" in answer:
        assert answer["score"] == float(rows[0]["prediction"])
        scores = [row["target"] for row in saved("copied", "settings")["rows"] if row["split"] == "train"]
        assert answer["training_range"] == [min(scores), max(scores)]
        test = [row for row in predictions("copied") if row["split"] == "test"]
        errors = [abs(float(row["truth"]) - float(row["prediction"])) for row in test]
        assert answer["typical_error"] == pytest.approx(np.mean(errors))
    elif "label" in answer:
        assert answer["label"] == rows[0]["prediction"] == LABELS[2]
        assert sum(answer["probabilities"].values()) == pytest.approx(1, abs=1e-4)
    else:
        expected = [(float(row["start"]), float(row["end"]), row["prediction"].lstrip("'")) for row in rows]
        assert [tuple(each.values()) for each in answer["segments"]] == expected
    assert not Path("feature_cache/records").exists()


def test_folders_manifests_and_parts_and_one_bad_video_does_not_stop_the_rest(monkeypatch):
    succeed("heads train pool --backbone grid --out run")
    expected = {row["id"]: row["prediction"].lstrip("'") for row in predictions("run")}
    with monkeypatch.context() as cached:
        cached.setattr("pipeline.running.feeding.open_video", None)
        assert {each["video"].removesuffix(".mp4"): each["label"] for each in answers("run videos")} == expected
        assert {each["id"]: each["label"] for each in answers("run --manifest manifest.csv")} == expected

    rng = np.random.default_rng(1)
    write_video("two.mp4", scene(0, 20, rng) + scene(1, 20, rng))
    assert answers("run two.mp4 --end 2")[0]["label"] == LABELS[0]
    assert answers("run two.mp4 --start 0:02")[0] | {"probabilities": 0} == {
        "unfamiliar": False,
        "video": "two.mp4",
        "start": 2,
        "end": None,
        "label": LABELS[1],
        "probabilities": 0,
    }
    Path("frames").mkdir()
    for number, frame in enumerate(scene(2, 20, rng)):
        Image.fromarray(frame).save(f"frames/{number}.png")
    Path("broken.mp4").write_text("no video")
    result = refuse("heads predict run broken.mp4 frames videos/1.mp4 --csv", "broken.mp4: it cannot be", status=1)
    assert [row["label"] for row in csv.DictReader(io.StringIO(result.stdout))] == [LABELS[2], "'=1+1"]

    succeed("heads predict run videos/1.mp4 --out answers.json")
    assert json.loads(Path("answers.json").read_text())[0]["label"] == "=1+1"
    refuse("heads predict run videos/1.mp4 --out manifest.csv", "will not be overwritten")
    refuse("heads predict run absent.mp4", "absent.mp4 does not exist")
    refuse("heads predict run two.mp4 --start 3 --end 1", "--end must come after")
    refuse("heads predict run two.mp4 --start 30", "the video lasts 4.00 s", status=1)
    refuse("heads predict run", "Name some videos")
    refuse("heads predict videos two.mp4", "not a run folder")


def test_a_label_head_slides_over_a_long_video():
    succeed("heads train pool --backbone grid --out run")
    rng = np.random.default_rng(1)
    write_video("long.mp4", [frame for colour in (2, 2, 0, 0, 1) for frame in scene(colour, 20, rng)])
    assert "--timeline" in succeed("heads predict run long.mp4").stderr
    (answer,) = answers("run long.mp4 --timeline --window 2 --hop 2")
    assert [(each["start"], each["end"], each["label"]) for each in answer["segments"]] == [
        (0, 4, LABELS[2]),
        (4, 8, LABELS[0]),
        (8, 10, LABELS[1]),
    ]
    windows = answers("run long.mp4 --timeline --start 3")[0]["windows"]
    assert (windows[0]["start"], windows[-1]["end"]) == (3, 10)
    assert windows[0]["end"] == pytest.approx(5, abs=0.2)  # as long as a training clip
    succeed("heads train ridge --backbone grid --out scores")
    refuse("heads predict scores long.mp4 --timeline", "for label heads")


def test_a_run_on_imported_features_takes_a_file_of_them(monkeypatch):
    succeed("pipe export grid --out arrays")
    for file in Path("arrays").rglob("*.npy"):
        np.save(file, np.load(file).T)
    succeed("pipe import theirs arrays --channels-first --fps 2.5")
    succeed("heads train per-row --backbone theirs --out run")
    write_manifest("other.csv", "id", "videos/1")
    succeed("pipe import theirs arrays --channels-first --fps 100 --manifest other.csv")
    succeed("heads train per-row --backbone theirs --out again")
    assert saved("again", "settings")["features"] == saved("run", "settings")["features"]

    arrays = Path("arrays").absolute()
    rows = move_away(monkeypatch)
    shutil.copy(arrays / "videos/20.npy", "new.npy")
    refuse("""heads predict copied "tomorrow's.mp4" """, "--features FILE")
    (answer,) = answers("copied --features new.npy")
    assert [each["end"] for each in answer["segments"]] == [float(row["end"]) for row in rows]
    assert answers("""copied "tomorrow's.mp4" --features new.npy""")[0]["segments"] == answer["segments"]
    assert len(answers(f"copied --features {arrays}")) == 27
    assert not Path("feature_cache").exists()
    np.save("narrow.npy", np.ones((3, 5)))
    refuse("heads predict copied --features narrow.npy", "3 wide", status=1)


def test_moved_weights_are_asked_for_by_name_and_checked_and_flow_is_not_extracted(hub_models, monkeypatch):
    shutil.copy(EXTRACTORS["maps"]().weight_files()[0], "mine.safetensors")
    succeed("pipe extract maps flow --frames 3 --size 64x64 --set flow.model=dis --set maps.weights=mine.safetensors")
    succeed("heads train flaming --backbone resnet18 --epochs 1 --out run")
    Path("mine.safetensors").rename("moved.safetensors")
    assert len(answers("run videos/20.mp4")) == 1  # cached features need no weights
    rows = move_away(monkeypatch)
    command = """heads predict copied "tomorrow's.mp4" """
    refuse(command, "mine.safetensors", "is not there", "--weights FILE")
    refuse(f"{command} --weights ../manifest.csv", "another checksum")
    result = succeed(f"{command} --weights ../moved.safetensors --overlay seen.mp4")
    assert rows[0]["prediction"] in result.stdout
    assert [path.name.partition("@")[0] for path in Path("feature_cache/recipes").iterdir()] == ["resnet18"]


@pytest.mark.parametrize("head", ["ridge", "pool", "per-row"])
def test_an_overlay_is_h264_with_the_videos_own_times_and_never_replaces_a_video(head):
    succeed(f"heads train {head} --backbone grid --out run")
    times = [0, 40, 80, 400, 440, 900, 1500, 1540]
    write_video("uneven.mkv", scene(0, 20, np.random.default_rng(1), len(times)), milliseconds=times)
    for _ in range(2):
        succeed("heads predict run uneven.mkv --overlay out.mp4")
    with av.open("out.mp4") as container:
        frames = list(container.decode(video=0))
        assert (container.streams.video[0].codec_context.name, frames[0].format.name) == ("h264", "yuv420p")
    assert [1000 * frame.time for frame in frames] == pytest.approx(times, abs=1)
    pixels = frames[0].to_ndarray(format="rgb24")
    assert np.diff(pixels[:480].mean((0, 1))) == pytest.approx([-70, 0], abs=4)  # the wrong matrix is 8 off
    assert (pixels[480:524] > 200).all(-1).sum() > 100  # the text
    data = Path("out.mp4").read_bytes()
    assert data.index(b"moov") < data.index(b"mdat")
    refuse("heads predict run uneven.mkv --overlay videos/1.mp4", "may be yours")
    refuse("heads predict run out.mp4 --overlay out.mp4", "may be yours")
    refuse("heads predict run videos --overlay all.mp4", "one video")


def test_boxes_glide_between_key_frames():
    left, right, none = [0.1, 0.1, 0.2, 0.5], [0.7, 0.1, 0.8, 0.5], [np.nan] * 4
    people = Timed(np.array([0.0, 1.0]), np.array([[right, left], [np.add(left, 0.1), none]]))
    np.testing.assert_allclose(people_at(people, 0.25), [np.add(left, 0.025), right])
    np.testing.assert_allclose(people_at(people, 0.75), [np.add(left, 0.075)])


def test_prediction_from_the_cache_imports_no_slow_library_and_works_from_python():
    succeed("heads train usdl --backbone grid --epochs 1 --out run")
    slow = {"scipy", "sklearn", "cv2", "av", "matplotlib", "timm", "transformers", "torchvision"}
    prelude = f"import atexit, sys; atexit.register(lambda: print('slow:', {slow} & set(sys.modules)))"
    status, output = finish(start("heads predict run videos/20.mp4", prelude))
    assert (status, output.splitlines()[-1]) == (0, "slow: set()")
    assert f"{predict('run', 'videos/20.mp4').answers[0]['score']:.2f}" in output
