"""Answers as lines of a table."""

from collections.abc import Mapping, Sequence
from typing import Any

from heads.results.wording import Table
from heads.tasks.polygons import written

Line = dict[str, Any]


def flattened(answers: Sequence[Mapping[str, Any]]) -> list[list[Any]]:
    """With a header, and every digit: one line for each video, segment or polygon."""
    lines = [line for answer in answers for line in _lines(answer)]
    header = list(dict.fromkeys(name for line in lines for name in line))
    return [header, *([line.get(name) for name in header] for line in lines)]


def readable(answers: Sequence[Mapping[str, Any]]) -> Table:
    """Rounded, and with the runner-up in place of every class's probability."""
    lines = []
    for answer in answers:
        for line in _lines(answer):
            ranked = sorted(answer.get("probabilities", {}).items(), key=lambda pair: -pair[1])
            shown = {name.replace("_", " "): _cell(name, value) for name, value in line.items() if ":" not in name}
            if "score" in line:
                shown["training range"] = f"{shown.pop('training low')} to {shown.pop('training high')}"
            lines.append(shown | ({"runner-up": f"{ranked[1][0]} ({ranked[1][1]:.0%})"} if ranked else {}))
    header = list(dict.fromkeys(name for line in lines for name in line))
    return [header, *([line.get(name, "") for name in header] for line in lines)]


def _lines(answer: Mapping[str, Any]) -> list[Line]:
    named = {name: answer[name] for name in ("video", "id", "start", "end") if name in answer}
    if "segments" in answer:
        return [named | segment for segment in answer["segments"]]
    if "polygons" in answer:
        return [named | {"time": each["time"], "vertices": written(each["vertices"])} for each in answer["polygons"]]
    if "label" in answer:
        chances = {f"p:{name}": chance for name, chance in answer["probabilities"].items()}
        return [named | {"label": answer["label"], "probability": max(chances.values())} | chances]
    seen = dict(zip(("training_low", "training_high"), answer["training_range"], strict=True))
    return [named | {"score": answer["score"], "typical_error": answer["typical_error"]} | seen]


def _cell(name: str, value: Any) -> str:
    if name == "probability":
        return f"{value:.0%}"
    if isinstance(value, float):
        return f"{value:.2f}" if abs(value) >= 1 or name in ("start", "end", "time") else f"{value:.3g}"
    return "" if value is None else " ".join(str(value).split())
