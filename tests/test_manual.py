"""The manual's commands. The walk-throughs are run, with tiny stand-ins for the networks; the rest are parsed."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import typer

import heads.cli
import pipeline.cli
from data_manifests import read_manifest
from data_manifests.annotations import read_segments
from data_manifests.annotations.formats import WRITERS
from data_manifests.segments import Segment
from data_manifests.table import write_table
from heads.tasks.segment_metrics import count_found
from tests.scenes import scene
from tests.support import few_epochs, finish, start, succeed, write_video

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
PROGRAMS = {"pipe": typer.main.get_command(pipeline.cli.app), "heads": typer.main.get_command(heads.cli.app)}


def commands_in(page, inline=False):
    text = page.read_text(encoding="utf-8")
    lines = (
        re.findall(r"^    +(?:.* -m )?((?:pipe|heads) .*)", text, re.M)
        + re.findall(r"`((?:pipe|heads) [^`]*)`", text) * inline
    )
    return [command.partition("  #")[0].strip() for line in lines for command in line.split(" && ")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_and_option_that_is_named_exists_and_every_link_leads_somewhere(page):
    for command in commands_in(page, inline=True):
        program, name, *_ = command.split()
        known = PROGRAMS[program] if name.startswith("-") else PROGRAMS[program].commands[name]
        options = {
            "--help",
            *(each for parameter in known.params for each in [*parameter.opts, *parameter.secondary_opts]),
        }
        assert set(re.findall(r"(?<![\w-])--[\w-]+", command)) <= options, command
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        titles = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.M) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w-]", "", title.lower().replace(" ", "-")) for title in titles], (
            anchor
        )


@pytest.mark.parametrize("page", [ROOT / "README.md", ROOT / "docs" / "your-videos.md"], ids=lambda page: page.name)
def test_the_walk_throughs_run(page, scenes_folder, tiny_networks):
    shutil.copytree(scenes_folder / "videos", "videos")
    shutil.copy(scenes_folder / "halves.csv", ".")
    for name in ("tomorrow.mp4", "match.mp4"):
        shutil.copy("videos/0.mp4", name)
    rows = read_manifest(scenes_folder / "manifest.csv").rows
    columns = ["File", "Total", "label", "segments", "Match"]
    write_table(
        Path("scores.csv"), columns, [(row.video, row.score, row.label, row.segments, row.group) for row in rows]
    )
    commands = commands_in(page)
    assert len(commands) > 3
    for command in commands:
        if command.startswith("heads train"):
            command += " " + few_epochs(command.removeprefix("heads train"), 1)
        if " flow" in command:
            command += " --size 64x64"
        succeed(command)


def test_the_walk_from_an_annotated_match_to_clips_runs(tiny_networks, monkeypatch):
    monkeypatch.setattr("pipeline.search.words.vector_of_words", lambda *_: np.resize([2.0, -1, -1], 12))
    rng = np.random.default_rng(0)
    for path in map(Path, [*(f"matches/{number}.mp4" for number in range(4)), "saturday.mp4"]):
        colours = rng.permutation([0, 1, 2, 1, 2, 1])
        write_video(path, [frame for colour in colours for frame in scene(colour, 20, rng)])
        fight = Segment(2.0 * colours.argmin(), 2.0 * colours.argmin() + 2, "fight")
        if path.parent.name:
            path.with_suffix(".xml").write_text(WRITERS[".xml"]([fight], path, path))
    for command in commands_in(ROOT / "docs" / "events.md"):
        succeed(command)
    assert count_found([fight], read_segments(Path("saturday.eaf"))) == len(list(Path("clips").iterdir())) == 1
    assert list(Path("candidates").iterdir()) and Path("runs/events/review.html").exists()


@pytest.mark.parametrize("program", PROGRAMS)
def test_the_version_and_shell_completion(program, monkeypatch):
    assert re.fullmatch(r"groupact \d+\.\d+\.\d+\n", succeed(f"{program} --version").stdout)
    monkeypatch.setenv(f"_{program.upper()}_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", f"{program} pr")
    monkeypatch.setenv("COMP_CWORD", "1")
    named = f"import sys; sys.argv[0] = '{program}'; sys.modules['__main__'].__package__ = None"
    assert finish(start(program, named))[1].split() == ["prune" if program == "pipe" else "predict"]
