"""`pipe import`, and training on what it stores."""

import json
import os
import pickle
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

from data_manifests import InputError
from data_manifests.pickles import read_pickle
from tests.runs import saved
from tests.support import refuse, succeed, view_of, write_manifest, write_numbered

IDS = ["001", "final/a", "cup_2", *(f"v{n}" for n in range(9))]


def arrays(seed=0, shape=(4, 6)):
    rng = np.random.default_rng(seed)
    return {id: rng.normal(size=shape).astype(np.float32) + number for number, id in enumerate(IDS)}


def manifest(path="manifest.csv"):
    lines = (f"{id},{number},{'test' if number % 2 else 'train'}" for number, id in enumerate(IDS))
    write_manifest(path, "id,score,split", *lines)


def stored(id="001", name="own", **where):
    view = view_of(**where)
    return view.read(view.find(name), id)


def save(form, values):
    if form == "folder":
        for id, array in values.items():
            Path("folder", id).parent.mkdir(parents=True, exist_ok=True)
            np.save(f"folder/{id}.npy", array)
    elif form == "all.npz":
        np.savez(form, **values)
    elif form == "all.h5":
        with h5py.File(form, "w") as file:
            file.update(values)
    else:
        keyed = {("cup", np.int64(2)) if id == "cup_2" else id: array for id, array in values.items()}
        tensors = {key: torch.from_numpy(array) for key, array in keyed.items()}
        Path(form).write_bytes(pickle.dumps(tensors if "torch" in form else keyed, protocol=int(form[-5])))
    return form


@pytest.fixture(autouse=True)
def listed(in_empty_folder):
    manifest()


@pytest.mark.parametrize("form", ["folder", "all.npz", "all.h5", "numpy2.pkl", "numpy5.pkl", "torch4.pkl"])
def test_each_form_imports_exactly_trains_and_exports(form):
    assert "12 imported, each 4 rows of 6" in succeed(f"pipe import own {save(form, arrays())}").stdout
    succeed("pipe export own --out out")
    for id, array in arrays().items():
        np.testing.assert_array_equal(np.load(f"out/{id}.npy"), array)
    assert json.loads(succeed("pipe status --json").stdout)[0]["done"] == 12
    assert "unknown origin" in succeed("heads train ridge --backbone own --out run").stderr
    assert json.loads(succeed("heads eval run").stdout) == saved("run", "metrics")


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


class NestedPayload:
    def __reduce__(self):
        return torch.storage._load_from_bytes, (pickle.dumps(Payload(), protocol=2),)


def test_a_file_that_holds_code_is_refused_and_not_run():
    Path("plain.pkl").write_bytes(pickle.dumps({"001": Payload()}))
    refuse("pipe import own plain.pkl", "holds code", "mkdir")
    Path("nested.pkl").write_bytes(pickle.dumps({"001": NestedPayload()}))
    refuse("pipe import own nested.pkl", "holds code")
    np.savez("objects.npz", **{"001": np.array([Payload()])})
    refuse("pipe import own objects.npz", "could run code")
    shutil.copy("plain.pkl", "anno_dict.pkl")
    refuse("pipe manifest . --out other.csv", "holds code")
    assert not Path("ran").exists()


def test_clocks_come_from_a_rate_or_from_each_videos_length():
    save("all.npz", arrays())
    succeed("pipe import own all.npz --fps 2")
    assert stored()["times"].tolist() == [[0, 0.5], [0.5, 1], [1, 1.5], [1.5, 2]]
    refuse("pipe import own all.npz --spread", "--spread needs its length")
    write_numbered("clip.mp4", 20)
    write_manifest("segments.csv", "start,end,label", "0,8,a")
    write_manifest("manifest.csv", "id,video,start,end,segments", "001,clip.mp4,,,", "v0,,2,6,", "v1,,,,segments.csv")
    succeed("pipe import own all.npz --spread")
    assert [stored(id)["times"][1].tolist() for id in ("001", "v0", "v1")] == [[0.2, 0.4], [3, 4], [2, 4]]


def test_a_new_import_replaces_the_old_and_a_changed_video_loses_its_import():
    for seed in (0, 1, 0):
        succeed(f"pipe import own {save('all.npz', arrays(seed))}")
        np.testing.assert_array_equal(stored()["features"], arrays(seed)["001"])
    write_manifest("manifest.csv", "id,video,score", *(f"{id},{n}.mp4,{n}" for n, id in enumerate(IDS)))
    for number in range(len(IDS)):
        Path(f"{number}.mp4").write_text(str(number))
    succeed("pipe import own all.npz")
    Path("0.mp4").write_text("another take")
    refuse("heads train ridge --backbone own --extract", "no entry for 1 video: row 2 (001)", "pipe import own")


def test_two_data_sets_with_the_same_ids_share_a_cache_and_a_copy_must_choose():
    for seed, folder in enumerate(["one", "two"]):
        manifest(f"{folder}/manifest.csv")
        succeed(f"pipe import own {save('all.npz', arrays(seed))} --manifest {folder}/manifest.csv")
        if seed == 0:
            assert "was imported for" in succeed("heads train ridge --backbone own").stderr
    for seed, folder in enumerate(["one", "two"]):
        np.testing.assert_array_equal(stored(manifest=f"{folder}/manifest.csv")["features"], arrays(seed)["001"])
    choices = refuse("heads train ridge --backbone own", "--record KEY").stderr.splitlines()
    key = next(line.split()[0] for line in choices if "two" in Path(line.partition(" for ")[2]).parts[-2:])
    np.testing.assert_array_equal(stored(record=key)["features"], arrays(1)["001"])


def test_bad_arrays_are_listed_and_the_rest_imported():
    values = arrays() | {"v0": np.full((4, 6), np.nan), "v1": np.array(["text"]), "extra": np.ones((4, 6))}
    del values["v2"]
    result = refuse(f"pipe import own {save('all.npz', values)}", "(v0): it holds NaN", "(v1)", "(v2)", status=1)
    assert "9 imported" in result.stdout
    refuse("heads train ridge --backbone own", "no entry for 3 videos")
    succeed(f"pipe import own {save('all.npz', {id: arrays()[id] for id in ('v0', 'v1', 'v2')})}")
    succeed("heads train ridge --backbone own --out run")
    succeed(f"pipe import own {save('all.npz', arrays(shape=(4, 7)))}")
    refuse("heads eval run", "has been imported again")
    np.save("new.npy", np.ones((4, 7)))
    refuse("heads predict run --features new.npy", "are 7 wide (mean), but the run has 6", status=1)


def test_channels_first_is_suggested_and_wrong_keys_are_shown():
    save("all.npz", {id: np.ones((6, 3 + number)) for number, id in enumerate(IDS)})
    refuse("pipe import own all.npz", "Add --channels-first?")
    refuse("heads train ridge --backbone own", "pipe import own PATH")
    succeed("pipe import own all.npz --channels-first")
    assert stored()["features"].shape == (3, 6)
    refuse(f"pipe import own {save('all.npz', {'1': np.ones(3)})}", "Its first keys: '1'. The first ids: '001'")
    refuse("pipe import own manifest.csv", "neither a folder nor")


def test_logos_pickles_of_clips_maps_actors_and_boxes_train_goat():
    person = {"boxes": torch.tensor([[0.5, 0.5, 0.2, 0.4]] * 2), "box_label": ["person"] * 2}
    Path("boxes.pkl").write_bytes(
        pickle.dumps({(id, f"{frame:04d}"): person for id in IDS for frame in range(0, 50, 5)})
    )
    succeed("pipe import boxes boxes.pkl")
    succeed(f"pipe import own {save('torch4.pkl', arrays())}")
    succeed(f"pipe import i3d-maps {save('torch4.pkl', arrays(shape=(4, 6, 2, 4, 4)))}")
    save("torch4.pkl", arrays(shape=(1, 4, 3, 5)))
    refuse("pipe import actors torch4.pkl --boxes boxes", "Add --fps R or --spread")
    succeed("pipe import actors torch4.pkl --boxes boxes --fps 2")
    assert stored(name="i3d-maps")["maps"].shape == (4, 6, 4, 4)
    assert stored(name="actors")["valid"].tolist() == [[True, True, False]] * 4
    np.testing.assert_allclose(stored(name="actors")["boxes"][0, 0], [0.4, 0.3, 0.6, 0.7], atol=1e-6)
    train = "heads train goat --regressor tsa --backbone own --epochs 1"
    refuse(train, "own was imported without a clock")
    succeed(f"pipe import own {save('all.npz', arrays())} --fps 2")
    succeed(train)


@pytest.mark.parametrize("head", ["kernel", "usdl --epochs 10"])
def test_judges_real_scores_are_learnt(shared, head):
    dives = f"--manifest {shared}/data/unlv_dive/manifest.csv"
    succeed(f"pipe import dive {shared}/data/unlv_dive/features.npz {dives}")
    succeed(f"heads train {head} --backbone dive {dives} --out run")
    assert saved("run", "metrics")["test"]["spearman"] >= 0.78


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_pickled_arrays_load_and_a_damaged_type_is_refused_before_numpy_crashes_on_it(protocol):
    plain = [np.arange(6, dtype=">f8").reshape(2, 3).T, np.array(["ab", "c"]), np.array([1, "a"], object), np.int32(3)]
    Path("a.pkl").write_bytes(pickle.dumps(plain, protocol))
    assert [each.tolist() for each in read_pickle(Path("a.pkl"))] == [each.tolist() for each in plain]
    Path("a.pkl").write_bytes(pickle.dumps(np.ones(2), protocol).replace(b"f8", b"M8"))
    with pytest.raises(InputError, match="damaged"):
        read_pickle(Path("a.pkl"))
