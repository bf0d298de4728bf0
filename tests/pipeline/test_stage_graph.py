"""Stages that read other stages, to any depth, step for step or as whole entries."""

from dataclasses import dataclass

import numpy as np
import pytest

from cache.features import open_features
from data_manifests import InputError
from pipeline.extraction import extract, run_stages
from pipeline.extractors import EXTRACTORS, Extractor
from pipeline.extractors.base import EntryExtractor, Upstream
from pipeline.stages import restore_stage
from pipeline.video.base import View
from tests.support import Numbers, view_of, write_manifest, write_numbered


@dataclass(frozen=True)
class Doubled(Extractor):
    """Step for step."""

    kind = "doubled"
    numbers: str = "numbers"

    def upstreams(self):
        return [Upstream("numbers", Numbers(), "numbers")]

    def frame_view(self, size):
        return View((8, 8))

    def load(self, device):
        return lambda batch: {"features": 2 * batch.upstream["features"][:, :1]}


@dataclass(frozen=True)
class Quadrupled(Doubled):
    kind = "quadrupled"
    numbers: str = "doubled"

    def upstreams(self):
        return [Upstream("numbers", Doubled(), "doubled")]


@dataclass(frozen=True)
class RunningTotal(EntryExtractor):
    kind = "total"
    numbers: str = "quadrupled"

    def upstreams(self):
        return [Upstream("numbers", Quadrupled(), "quadrupled")]

    def transform(self, entries):
        total = 0
        for piece in entries["numbers"].pieces(2):
            sums = total + piece["features"].cumsum(0)
            total = sums[-1]
            yield piece | {"features": sums}


@dataclass(frozen=True)
class Ending(EntryExtractor):
    """One step for the whole video, from two stages that share an upstream."""

    kind = "ending"
    total: str = "total"
    doubled: str = "doubled"

    def upstreams(self):
        return [Upstream("total", RunningTotal(), "total"), Upstream("doubled", Doubled(), "doubled")]

    def transform(self, entries):
        total, doubled = entries["total"].read(), entries["doubled"].read()
        last = np.hstack([total["features"][-1:], doubled["features"][-1:]])
        yield {"features": last, "times": np.array([[0, total["times"][-1, 1]]])}


@pytest.fixture(autouse=True)
def videos(in_empty_folder):
    EXTRACTORS.update({kind.kind: kind for kind in (Numbers, Doubled, Quadrupled, RunningTotal, Ending)})
    write_manifest("manifest.csv", "video", str(write_numbered("a.mp4", 36)), str(write_numbered("b.mp4", 46)))


def computed(summary):
    return {each.features.name: each.computed for each in summary.stages}


def test_all_that_a_stage_reads_is_planned_and_made_once():
    summary = extract(view_of(), {"ending": Ending()})
    assert computed(summary) == dict.fromkeys(["numbers", "doubled", "quadrupled", "total", "ending"], 2)
    assert len(summary.stages) == 5
    assert open_features("total")["a"]["features"].ravel().tolist() == [0, 40, 120]
    assert open_features("ending")["b"]["features"].tolist() == [[240, 60]]
    assert not any(computed(extract(view_of(), {"ending": Ending()})).values())


def test_a_stored_stage_is_remade_from_the_nearest_entries_that_are_left():
    extract(view_of(), {"ending": Ending()})
    view = view_of()
    for name in ("numbers", "quadrupled", "total", "ending"):
        view.cache.entry_path(view.find(name).recipe, view.sources.known["a"]).unlink()
    summary = run_stages(view, [restore_stage(view.find("ending"))])
    assert computed(summary) == {"numbers": 0, "doubled": 0, "quadrupled": 1, "total": 1, "ending": 1}
    assert open_features("ending")["a"]["features"].tolist() == [[120, 40]]


def test_a_change_far_upstream_gives_new_features():
    first, second = (
        extract(view_of(), {"ending": Ending(), "numbers": Numbers(hop=hop)}).stages[-1] for hop in (10, 5)
    )
    assert first.features.handle != second.features.handle and second.computed == 2


def test_a_failure_stops_only_that_videos_later_stages():
    write_manifest("manifest.csv", "video", "a.mp4", "manifest.csv")
    summary = extract(view_of(), {"ending": Ending()})
    assert list(summary.failures) == ["manifest.csv"] and set(computed(summary).values()) == {1}


def test_stages_that_read_each_other_are_refused():
    with pytest.raises(InputError, match="in a circle"):
        extract(view_of(), {"one": RunningTotal(numbers="two"), "two": RunningTotal(numbers="one")})
