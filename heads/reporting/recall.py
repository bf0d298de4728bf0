"""`heads compare --per-class`: each class's recall in each run, as grouped bars."""

import textwrap
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from data_manifests import InputError
from heads.runs import Run
from pipeline.pictures.charts import FAINT, INK, chart, check_picture_path, save
from pipeline.pictures.drawing import class_colours


def draw_recall(runs: Mapping[str, Run], path: Path) -> None:
    check_picture_path(path)
    recalls = {name: run.metrics["test"].get("per_class") for name, run in runs.items()}
    if not (classes := list(next(iter(recalls.values())) or ())):
        raise InputError("--per-class is for label heads.")
    height = 0.8 / len(runs)
    colours = class_colours(list(runs))
    bars = []
    with chart(8, min(200, 1.3 + len(classes) * (0.15 + 0.2 * len(runs))), "".join([*classes, *runs])) as figure:
        axes = figure.subplots()
        for place, (name, per_class) in enumerate(recalls.items()):
            values = np.array([per_class[each]["recall"] for each in classes])
            bounds = np.array([per_class[each]["recall_ci"] or [per_class[each]["recall"]] * 2 for each in classes])
            rows = np.arange(len(classes)) - 0.4 + (place + 0.5) * height
            errors = abs(bounds.T - values)
            whiskers = {"ecolor": INK, "elinewidth": 0.8, "alpha": 0.6}
            bars.append(axes.barh(rows, values, height, xerr=errors, color=colours[name], error_kw=whiskers))
        sizes = next(iter(recalls.values()))
        names = [f"{textwrap.fill(each, 30, max_lines=2)} ({sizes[each]['videos']})" for each in classes]
        axes.set_yticks(range(len(classes)), names)
        axes.set(xlim=(0, 100), ylim=(len(classes) - 0.5, -0.5), axisbelow=True, ylabel="class (test clips)")
        axes.set_xlabel("recall in percent, with 95% intervals")
        axes.grid(axis="x", color=FAINT, alpha=0.3)
        figure.legend([each[0] for each in bars], list(runs), loc="outside upper center", ncols=3)
        save(figure, path)
