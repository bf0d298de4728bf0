"""`heads compare`: runs side by side on one test set, with a paired interval for each difference."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from data_manifests import InputError
from data_manifests.errors import count
from data_manifests.table import as_csv
from heads.results.intervals import Figure, Metrics, Resampling
from heads.results.outcomes import Outcome, of_split
from heads.results.wording import Table, is_clear, shown
from heads.runs import Run
from heads.runs.folder import RunFolder

LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "+/-": r"$\pm$", "[": "{[}", "]": "{]}"}
LATEX |= {sign: f"\\{sign}" for sign in "&%$#_{}"}


@dataclass(frozen=True)
class Comparison:
    runs: dict[str, Run]  # by a name that tells them apart
    figures: Mapping[str, Figure]
    main_figure: str
    differences: dict[tuple[str, str], Metrics]  # the first less the second

    def tables(self) -> list[Table]:
        titles = [figure.title for figure in self.figures.values()]
        results = [[name, *self._cells(run.metrics["test"])] for name, run in self.runs.items()]
        pairs = [
            [f"{first} - {second}", *self._cells(each, marked=True)]
            for (first, second), each in self.differences.items()
        ]
        return [[["run", *titles], *results]] + ([[["difference", *titles], *pairs]] if pairs else [])

    def verdicts(self) -> list[str]:
        test, figure = next(iter(self.runs.values())).metrics["test"], self.figures[self.main_figure]
        units = f"{test['groups']} groups or files" if 1 < test["groups"] < test["videos"] else "videos"
        videos = count(test["videos"], "held-out video" if "held_out_folds" in test else "test video")
        lines = [f"On {videos}, with 95% intervals from resampling the {units}."]
        for (first, second), each in self.differences.items():
            if is_clear(each, self.main_figure):
                better, worse = (first, second) if each[self.main_figure] > 0 else (second, first)
                lines.append(f"{better} beats {worse} in {figure.title.removesuffix(' %')}.")
            else:
                lines.append(
                    f"{first} and {second}: the difference in {figure.title.removesuffix(' %')} is within noise."
                )
            if _training_sets(self.runs[first]) != _training_sets(self.runs[second]):
                lines.append(f"{first} and {second} learnt from different videos, which may explain a difference.")
        if len(self.differences) > 1:
            lines.append("The intervals hold for each difference alone. Of twenty, expect one to be starred by chance.")
        return lines + ["A star marks a difference whose interval leaves out zero."] * bool(self.differences)

    def records(self) -> list[dict[str, Any]]:
        """One for each figure of each run, and of each difference."""
        sources: list[tuple[str, str | None, Metrics]] = [
            (name, None, run.metrics["test"]) for name, run in self.runs.items()
        ]
        sources += [(*pair, each) for pair, each in self.differences.items()]
        return [
            {"run": first, "minus": second, "metric": name, "value": each[name], "std": each.get(f"{name}_std")}
            | dict(zip(("low", "high"), each[f"{name}_ci"] or (None, None), strict=True))
            | {"within_noise": second and not is_clear(each, name)}
            for first, second, each in sources
            for name in self.figures
        ]

    def as_csv(self) -> str:
        records = self.records()
        return as_csv([list(records[0]), *(list(each.values()) for each in records)])

    def as_markdown(self) -> str:
        def plain(text: str) -> str:
            return re.sub(r"([\\`*_<>|&#~$])", r"\\\1", text).replace("](", r"]\(")

        blocks = [
            "\n".join(f"| {' | '.join(map(plain, line))} |" for line in [header, ["---"] * len(header), *lines])
            for header, *lines in self.tables()
        ]
        return "\n\n".join([*blocks, "\n".join(f"- {plain(line)}" for line in self.verdicts())]) + "\n"

    def as_latex(self) -> str:
        """For the booktabs package."""

        def line(cells: Sequence[str]) -> str:
            special = "|".join(map(re.escape, LATEX))
            return " & ".join(re.sub(special, lambda found: LATEX[found[0]], cell) for cell in cells) + r" \\"

        body = [
            part
            for header, *lines in self.tables()
            for part in (r"\midrule", line(header), r"\midrule", *map(line, lines))
        ]
        notes = [f"% {' '.join(each.split())}" for each in self.verdicts()]
        opening = rf"\begin{{tabular}}{{l{'r' * len(self.figures)}}}"
        return "\n".join([*notes, opening, r"\toprule", *body[1:], r"\bottomrule", r"\end{tabular}", ""])

    def _cells(self, metrics: Metrics, marked: bool = False) -> list[str]:
        return [
            shown(metrics, name, figure.digits) + " *" * (marked and is_clear(metrics, name))
            for name, figure in self.figures.items()
        ]


def compare(paths: Sequence[str | Path]) -> Comparison:
    loaded = [Run.load(path) for path in dict.fromkeys(map(Path, paths))]
    names = [run.path.absolute().name for run in loaded]
    runs = dict(zip(names if len(set(names)) == len(names) else [str(run.path) for run in loaded], loaded, strict=True))
    tests = {name: of_split(run.outcomes, "test") for name, run in runs.items()}
    for name, run in runs.items():
        if not tests[name]:
            raise InputError(f"{run.path} has no test split, so there is nothing to compare.")
        if problem := _mismatch(loaded[0], run):
            raise InputError(
                f"{loaded[0].path} and {run.path} cannot be compared: {problem}. "
                "Train both on one manifest with a `split` column, or both with the same --folds."
            )
    task, resampling = loaded[0].task, Resampling(next(iter(tests.values())))
    figures = task.figures_of([each for test in tests.values() for each in test])
    differences: dict[tuple[str, str], Metrics] = {}
    for first, second in itertools.combinations(tests, 2):
        differences[first, second] = {}
        for name, figure in figures.items():
            chance = task.chance(name, tests[first])
            differences[first, second] |= resampling.difference(name, figure, tests[first], tests[second], chance)
    return Comparison(runs, figures, task.main_figure, differences)


def _training_sets(run: Run) -> set[frozenset[str]]:
    descriptions = [RunFolder(path).description for path in run.members or [run.path]]
    return {frozenset(row.id for row in each.rows_of("train")) for each in descriptions}


def _mismatch(a: Run, b: Run) -> str | None:
    if a.task is not b.task:
        return f"one learns the `{a.task.column}` column, and the other `{b.task.column}`"
    if a.description.background != b.description.background:
        return "they count different labels as background"
    ours, theirs = ({each.id: each for each in of_split(run.outcomes, "test")} for run in (a, b))
    if odd := sorted(ours.keys() ^ theirs.keys()):
        return f"their test sets differ in {count(len(odd), 'video')}, such as {odd[0]!r}"
    for id, each in ours.items():
        if what := _differing(each, theirs[id]):
            return f"their test sets differ in the {what} of {id!r}"
    return None


def _differing(a: Outcome, b: Outcome) -> str | None:
    if a.content and b.content and a.content != b.content:
        return "footage"
    return "target" if a.truth != b.truth else "group" if a.group != b.group else None
