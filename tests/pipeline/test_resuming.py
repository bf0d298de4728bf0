"""A long video that is stopped goes on where it was."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from cache.store import Cache
from pipeline.extraction import extract
from pipeline.running import runner
from tests.scenes import GRID
from tests.support import Numbers, refuse, succeed, view_of, write_manifest, write_numbered

SEEN = []
LIMIT = [np.inf]


@dataclass(frozen=True)
class Stopping(Numbers):
    def load(self, device):
        compute = super().load(device)

        def counted(batch):
            if batch.frame_numbers.min() >= LIMIT[0]:
                raise MemoryError
            SEEN.append(int(batch.frame_numbers.min()))
            return compute(batch)

        return counted


def extracted(cache="feature_cache", limit=np.inf):
    SEEN.clear()
    LIMIT[0] = limit
    view = view_of(cache=cache)
    assert not extract(view, {"numbers": Stopping()}, device="cpu").failures
    return view.read(view.require("numbers"), "long")


@pytest.fixture
def stopped(monkeypatch):
    """At frame 400 of 500."""
    write_numbered("long.mp4", 500)
    write_manifest("manifest.csv", "video", "long.mp4")
    monkeypatch.setattr(runner, "SAVING_SECONDS", 0)
    with pytest.raises(MemoryError):
        extracted(limit=400)
    assert not view_of().find("numbers")
    return sorted(Path("feature_cache/unfinished").glob("*/*/*.h5"), key=lambda path: int(path.stem.split("-")[0]))


def assert_as_if_never_stopped(arrays):
    np.testing.assert_equal(arrays, extracted("fresh"))
    assert not list(Path("feature_cache/unfinished").glob("*/*"))


def test_only_the_rest_is_computed(stopped):
    arrays = extracted()
    assert min(SEEN) == 400
    assert_as_if_never_stopped(arrays)


def test_a_damaged_piece_and_all_after_it_are_computed_again(stopped):
    stopped[20].write_bytes(stopped[20].read_bytes()[:-9])
    arrays = extracted()
    assert min(SEEN) == 200
    assert_as_if_never_stopped(arrays)


def test_a_changed_video_starts_again(stopped):
    write_numbered("long.mp4", 500, shade=30)
    assert extracted()["shade"].max() < 40


def test_one_video_is_shared_among_devices(monkeypatch):
    write_numbered("long.mp4", 500)
    write_manifest("manifest.csv", "video", "long.mp4")
    succeed(f"pipe extract grid {GRID} --cache fresh")
    monkeypatch.setattr(Cache, "sweep", lambda *_: None)
    assert "1 computed" in succeed(f"pipe extract grid {GRID} --device cpu,cpu").stdout
    assert sorted(path.stem for path in Path("feature_cache/unfinished").glob("*/*/*")) == ["0-25", "25-50"]
    shared, alone = (view.read(view.require("grid"), "long") for view in (view_of(), view_of(cache="fresh")))
    np.testing.assert_equal(shared, alone)


def test_stages_in_step_go_on_from_one_place_and_a_stored_upstream_stays_in_step(monkeypatch, tiny_networks):
    write_numbered("long.mp4", 500)
    write_manifest("manifest.csv", "video", "long.mp4")
    command = "pipe extract boxes actors --people confident"
    succeed(f"{command} --cache fresh")
    monkeypatch.setattr(runner, "SAVING_SECONDS", 0)
    store = runner._Runner._store

    def stopping(self, job, stage, arrays):
        if stage.features.name == "actors" and arrays["times"][0, 0] > 12:
            raise OSError("power cut")
        store(self, job, stage, arrays)

    for kept in ("nothing", "boxes"):
        if kept == "boxes":
            succeed(f"pipe extract-boxes --cache {kept}")
        with monkeypatch.context() as faulty:
            faulty.setattr(runner._Runner, "_store", stopping)
            refuse(f"{command} --cache {kept}", "power cut")
        assert "going on after 12 rows of actors" in succeed(f"{command} --cache {kept}").stderr
        resumed, whole = (
            view.read(view.require("actors"), "long") for view in (view_of(cache=kept), view_of(cache="fresh"))
        )
        np.testing.assert_equal(resumed, whole)
