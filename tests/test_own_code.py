"""The examples: a user's own head, extractor and training loop."""

import json
import runpy
import shutil
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from cache.features import open_features
from data_manifests import InputError, read_manifest
from data_manifests.table import write_table
from heads.dataset import FeatureDataset, padded
from heads.models import HEADS
from pipeline.extraction import extract
from pipeline.extractors import EXTRACTORS
from tests.runs import saved, weights
from tests.scenes import EXAMPLES, GRID, LABELS
from tests.support import refuse, succeed, view_of, write_manifest

pytestmark = [pytest.mark.usefixtures("scenes"), pytest.mark.reports]


def test_an_own_head_trains_reports_and_predicts_and_a_run_never_runs_code_by_itself():
    plugin = f"--plugin {EXAMPLES / 'own_head.py'}"
    succeed(f"heads train weighted --backbone grid --set hidden=8 --epochs 10 --out run {plugin}")
    assert saved("run", "metrics")["test"]["mca"] == 100 and plugin in Path("run/report.html").read_text(
        encoding="utf-8"
    )
    del HEADS["weighted"], EXTRACTORS["grid"]
    refuse("heads predict run videos/20.mp4", "--plugin FILE")
    refuse(f"heads predict run videos/20.mp4 --cache empty {plugin}", "If grid is your own")
    assert LABELS[2] in succeed(f"heads predict run videos/20.mp4 --cache empty {plugin} {GRID}").stdout
    succeed(f"{saved('run', 'settings')['command']} --out again")
    assert weights("again") == weights("run")
    refuse("pipe status --plugin absent.py", "not a Python file")


def test_an_own_extractors_options_and_code_are_in_its_recipe():
    shutil.copy(EXAMPLES / "own_extractor.py", "mine.py")
    command = "pipe extract grid --plugin mine.py"
    assert "0 computed" in succeed(command).stdout
    assert "27 computed" in succeed(f"{command} --set grid.cells=2 --set grid.name=coarse").stdout
    (made_by,) = (
        each["command"] for each in json.loads(succeed("pipe status --json").stdout) if each["name"] == "coarse"
    )
    assert "0 computed" in succeed(made_by).stdout
    Path("mine.py").write_text(Path("mine.py").read_text().replace("abs(", "np.square("))
    assert "27 computed" in succeed(command).stdout


def test_features_come_as_arrays_and_as_equal_batches_from_any_number_of_workers(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["read_features.py", "grid"])
    runpy.run_path(str(EXAMPLES / "read_features.py"), run_name="__main__")
    assert "videos/26 (5, 54) to 2.00 s" in capsys.readouterr().out
    dataset = FeatureDataset("grid", "test")
    alone = list(DataLoader(dataset, 4, collate_fn=padded))
    workers = list(DataLoader(dataset, 4, collate_fn=padded, num_workers=2, multiprocessing_context="spawn"))
    assert all(torch.equal(a["features"], b["features"]) for a, b in zip(alone, workers, strict=True))
    np.testing.assert_array_equal(alone[0]["features"][1], open_features("grid")["videos/19"]["features"])
    assert alone[0]["label"][1] == LABELS[1]
    write_manifest("more.csv", "video,end", "videos/1.mp4,", "videos/2.mp4,1")
    with pytest.raises(InputError, match="pipe extract grid"):
        FeatureDataset("grid", manifest="more.csv")


NOTEBOOK = """
from dataclasses import dataclass
import numpy as np
from pipeline.extractors.clips import ClipExtractor
from pipeline.video.base import View

SHIFT = {shift}

def pooled(frames):
    return frames.{pooling}(axis=(1, 2, 3)) + SHIFT

@dataclass(frozen=True)
class Brightness(ClipExtractor):
    kind = "brightness"
    gain: float = 1.0

    def frame_view(self, size):
        return View((4, 4))

    def load(self, device):
        return lambda batch: dict(features=self.gain * pooled(batch.frames.astype(np.float32)))
"""


def test_a_notebooks_extractor_is_keyed_by_its_fields_its_code_and_what_that_refers_to(monkeypatch):
    def computed(gain=1.0, shift=0, pooling="mean"):
        monkeypatch.setitem(sys.modules, "notebook", cell := types.ModuleType("notebook"))
        exec(NOTEBOOK.format(shift=shift, pooling=pooling), vars(cell))
        (stage,) = extract(view_of("one.csv"), {"brightness": cell.Brightness(gain=gain)}).stages
        return not stage.cached

    write_manifest("one.csv", "video", "videos/1.mp4")
    assert [computed(), computed()] == [True, False]
    assert [computed(gain=2), computed(shift=1), computed(pooling="max"), computed(gain=2)] == [True, True, True, False]


def test_a_head_gets_any_input_that_it_declares():
    command = f"heads train with-sound --backbone grid --target noise --plugin {EXAMPLES / 'own_input.py'}"
    rows, noise = read_manifest("manifest.csv").rows, np.random.default_rng(0).uniform(1, 9, 27).round(2)
    write_table(
        Path("manifest.csv"),
        ["video", "split", "noise"],
        [(row.video, row.split, each) for row, each in zip(rows, noise, strict=True)],
    )
    np.savez("sound.npz", **{row.id: np.full((4, 200), each) for row, each in zip(rows, noise, strict=True)})
    succeed("pipe import loudness sound.npz --fps 2")
    refuse(command, "--input sound=sound", "pipe import sound")
    refuse(f"{command} --input suond=loudness", "no input 'suond'", "Its other inputs: sound")
    succeed(f"{command} --input sound=loudness --out run")
    metrics = saved("run", "metrics")
    assert metrics["test"]["spearman"] > 0.95 > 0.7 > metrics["baseline"]["spearman"]
    assert json.loads(succeed("heads eval run").stdout) == metrics
    succeed(f"{saved('run', 'settings')['command']} --out again")
    assert weights("again") == weights("run")


def edited_example(name, *replacements):
    text = (EXAMPLES / name).read_text()
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    Path("edited.py").write_text(text)
    return "--plugin edited.py"


def test_a_role_may_have_a_hyphen_and_a_plugin_lazy_annotations():
    lazy = ("from collections.abc", "from __future__ import annotations\nfrom collections.abc")
    succeed(f"heads train weighted --backbone grid --epochs 1 --set hidden=4 {edited_example('own_head.py', lazy)}")
    plugin = edited_example("own_input.py", ('"sound"', '"room-sound"'))
    succeed(f"heads train with-sound --backbone grid --input room-sound=grid {plugin}")


def test_a_head_cannot_replace_what_the_baseline_reads():
    plugin = edited_example("own_input.py", ('"both"', '"mean"'))
    refuse(f"heads train with-sound --backbone grid --input sound=grid {plugin}", "'mean', which is the baseline's")


def test_no_run_is_resumed_across_an_edit_to_its_head():
    command = "heads train weighted --backbone grid --epochs 1 --seeds 2 --out run"
    succeed(f"{command} {edited_example('own_head.py')}")
    Path("run/metrics.json").unlink()
    refuse(
        f"{command} {edited_example('own_head.py', ('return nn.functional', 'return 2 * nn.functional'))}",
        "unfinished run with other settings",
    )
    succeed(f"{command} {edited_example('own_head.py')}")
