"""`heads compare`: runs side by side on one test set, with a paired interval for each difference."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tabulate import tabulate

from data_manifests import InputError
from data_manifests.errors import count
from data_manifests.table import as_csv
from heads.results.intervals import Metric, Metrics, Resampling
from heads.results.outcomes import Outcome, of_split
from heads.results.wording import TextTable, is_clear, shown
from heads.runs import Run
from heads.runs.folder import RunFolder

LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "+/-": r"$\pm$", "[": "{[}", "]": "{]}"}
LATEX |= {sign: f"\\{sign}" for sign in "&%$#_{}"}


@dataclass(frozen=True)
class Comparison:
    runs: dict[str, Run]  # by a name that tells them apart
    metrics: Mapping[str, Metric]
    main_metric: str
    differences: dict[tuple[str, str], Metrics]  # the first less the second

    def tables(self) -> list[TextTable]:
        titles = [metric.title for metric in self.metrics.values()]
        results = [[name, *self._cells(run.metrics["test"])] for name, run in self.runs.items()]
        pairs = [
            [f"{first} - {second}", *self._cells(each, marked=True)]
            for (first, second), each in self.differences.items()
        ]
        tables = [[["run", *titles], *results]]
        if pairs:
            tables.append([["difference", *titles], *pairs])
        return tables

    def verdicts(self) -> list[str]:
        test = next(iter(self.runs.values())).metrics["test"]
        metric = self.metrics[self.main_metric]
        units = f"{test['groups']} groups or files" if 1 < test["groups"] < test["videos"] else "videos"
        videos = count(test["videos"], "held-out video" if "held_out_folds" in test else "test video")
        lines = [f"On {videos}, with 95% intervals from resampling the {units}."]
        for (first, second), each in self.differences.items():
            if is_clear(each, self.main_metric):
                better, worse = (first, second) if each[self.main_metric] > 0 else (second, first)
                lines.append(f"{better} beats {worse} in {metric.title.removesuffix(' %')}.")
            else:
                lines.append(
                    f"{first} and {second}: the difference in {metric.title.removesuffix(' %')} is within noise."
                )
            if _training_sets(self.runs[first]) != _training_sets(self.runs[second]):
                lines.append(f"{first} and {second} learnt from different videos, which may explain a difference.")
        if len(self.differences) > 1:
            lines.append("The intervals hold for each difference alone. Of twenty, expect one to be starred by chance.")
        if self.differences:
            lines.append("A star marks a difference whose interval leaves out zero.")
        return lines

    def records(self) -> list[dict[str, Any]]:
        """One for each metric of each run, and of each difference."""
        sources: list[tuple[str, str | None, Metrics]] = [
            (name, None, run.metrics["test"]) for name, run in self.runs.items()
        ]
        sources += [(*pair, each) for pair, each in self.differences.items()]
        return [
            {"run": first, "minus": second, "metric": name, "value": each[name], "std": each.get(f"{name}_std")}
            | dict(zip(("low", "high"), each[f"{name}_ci"] or (None, None), strict=True))
            | {"within_noise": second and not is_clear(each, name)}
            for first, second, each in sources
            for name in self.metrics
        ]

    def as_csv(self) -> str:
        records = self.records()
        return as_csv([list(records[0]), *(list(each.values()) for each in records)])

    def as_markdown(self) -> str:
        blocks = []
        for table in self.tables():
            header, *rows = ([_as_markdown(cell) for cell in line] for line in table)
            blocks.append(tabulate(rows, header, tablefmt="github", disable_numparse=True))
        blocks.append("\n".join(f"- {_as_markdown(line)}" for line in self.verdicts()))
        return "\n\n".join(blocks) + "\n"

    def as_latex(self) -> str:
        """One table, for the booktabs package."""
        notes = [f"% {' '.join(each.split())}" for each in self.verdicts()]
        lines = [rf"\begin{{tabular}}{{l{'r' * len(self.metrics)}}}"]
        for place, (header, *rows) in enumerate(self.tables()):
            lines += [r"\midrule" if place else r"\toprule", _latex_line(header), r"\midrule", *map(_latex_line, rows)]
        return "\n".join([*notes, *lines, r"\bottomrule", r"\end{tabular}", ""])

    def _cells(self, metrics: Metrics, marked: bool = False) -> list[str]:
        cells = []
        for name, metric in self.metrics.items():
            cell = shown(metrics, name, metric.digits)
            cells.append(f"{cell} *" if marked and is_clear(metrics, name) else cell)
        return cells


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
    task = loaded[0].task
    resampling = Resampling(next(iter(tests.values())))
    applicable = task.applicable_metrics([each for test in tests.values() for each in test])
    differences: dict[tuple[str, str], Metrics] = {}
    for first, second in itertools.combinations(tests, 2):
        differences[first, second] = {}
        for name, metric in applicable.items():
            chance = task.chance(name, tests[first])
            differences[first, second] |= resampling.difference(name, metric, tests[first], tests[second], chance)
    return Comparison(runs, applicable, task.main_metric, differences)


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
    if a.truth != b.truth:
        return "target"
    return "group" if a.group != b.group else None


def _as_markdown(text: str) -> str:
    return re.sub(r"([\\`*_<>|&#~$])", r"\\\1", text).replace("](", r"]\(")


def _latex_line(cells: Sequence[str]) -> str:
    special = "|".join(map(re.escape, LATEX))
    escaped = [re.sub(special, lambda found: LATEX[found[0]], cell) for cell in cells]
    return " & ".join(escaped) + r" \\"
