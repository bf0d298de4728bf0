import json
import shutil
from pathlib import Path

import pytest

from tests.runs import predictions
from tests.support import refuse, succeed, write_manifest


@pytest.mark.reports
def test_the_demo_beats_the_mean_score_and_its_next_steps_and_the_python_example_work(hub_models, monkeypatch):
    with monkeypatch.context() as fewer:
        fewer.setattr("heads.demo.VIDEOS", {"train": 18, "val": 3, "test": 9})
        result = succeed("heads demo")
    test = json.loads(Path("groupact-demo/runs/goat-swin+group-1/metrics.json").read_text())["test"]
    assert test["spearman"] > 0.7
    assert test["r_l2"] < test["r_l2_of_mean_score"] / 2
    without = json.loads(Path("groupact-demo/runs/goat-swin-1/metrics.json").read_text())["test"]
    assert without["spearman"] < 0.5
    assert "goat-swin+group-1 - goat-swin-1" in result.stdout and " s late from" in result.stdout
    assert "out of formation from" in result.stdout and Path("groupact-demo/scored.mp4").is_file()
    page = Path("groupact-demo/runs/goat-swin+group-1/report.html").read_text()
    assert "What the score rests on" in page and "<td>delay_spread</td>" in page
    assert "facebook/detr-resnet-50" in result.stderr

    monkeypatch.chdir(folder := Path("groupact-demo").absolute())
    assert result.stdout.splitlines()[-1] == str(folder / "runs" / "goat-swin+group-1" / "report.html")
    monkeypatch.setattr("pipeline.running.runner.Engine", None)  # a second experiment extracts nothing
    steps = [line.partition("#")[0] for line in result.stdout.splitlines() if line.startswith(("  pipe", "  heads"))]
    assert len(steps) == 5
    for step in steps:
        succeed(step)
    manual = (Path(__file__).parents[2] / "docs" / "python.md").read_text(encoding="utf-8")
    for block in manual.split("```")[1::2]:
        exec(block.removeprefix("python"))
    assert Path("runs/goat-swin+group-2/metrics.json").exists()

    monkeypatch.undo()
    monkeypatch.chdir(folder)
    shutil.copy("videos/test03.mp4", "new.mp4")
    (answer,) = json.loads(succeed("heads predict runs/goat-swin+group-1 new.mp4 --cache empty --json").stdout)
    (row,) = (row for row in predictions("runs/goat-swin+group-1") if row["id"] == "videos/test03")
    assert answer["score"] == pytest.approx(float(row["prediction"]), rel=1e-3)  # a GPU's batches may differ
    write_manifest("two.csv", "video,score", "videos/test00.mp4,40", "videos/test05.mp4,90")
    command = "heads eval runs/goat-swin+group-1 --manifest two.csv --cache fresh"
    refuse(command, "pipe extract-boxes --every 0.5", "pipe extract-group")
    assert json.loads(succeed(f"{command} --extract").stdout)["test"]["videos"] == 2


def test_the_demo_leaves_a_folder_of_the_user_alone():
    Path("manifest.csv").write_text("mine")
    refuse("heads demo --out .", "did not make")
    assert Path("manifest.csv").read_text() == "mine"
