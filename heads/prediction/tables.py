"""Answers as lines of a table."""

from collections.abc import Mapping, Sequence
from typing import Any

from heads.results.wording import TextTable
from heads.tasks.polygons import written

Line = dict[str, Any]
MOST_FINDINGS = 6  # of each kind, for a video


def flattened(answers: Sequence[Mapping[str, Any]]) -> list[list[Any]]:
    """With a header, and every digit: one line for each video, segment or polygon."""
    lines = [line for answer in answers for line in _lines(answer)]
    header = list(dict.fromkeys(name for line in lines for name in line))
    return [header, *([line.get(name) for name in header] for line in lines)]


def readable(answers: Sequence[Mapping[str, Any]]) -> TextTable:
    """Rounded, and with the runner-up in place of every class's probability."""
    lines = [_readable(line, answer) for answer in answers for line in _lines(answer)]
    header = list(dict.fromkeys(name for line in lines for name in line))
    return [header, *([line.get(name, "") for name in header] for line in lines)]


def findings(answers: Sequence[Mapping[str, Any]]) -> list[str]:
    """Who was out of time and when the formation broke, in sentences."""
    lines = []
    for answer in answers:
        delays = [
            f"person {each['person']} is {abs(each['delay_seconds']):.2f} s "
            f"{'late' if each['delay_seconds'] > 0 else 'early'} {_when(each)}"
            for each in answer.get("out_of_time", [])
        ]
        breaks = [f"out of formation {_when(each)}" for each in answer.get("out_of_formation", [])]
        if said := delays[:MOST_FINDINGS] + breaks[:MOST_FINDINGS]:
            if more := len(delays) + len(breaks) - len(said):
                said.append(f"and {more:,} more, which --json lists")
            lines += ["", f"{answer.get('id', answer['video'])}:", *(f"  {each}" for each in said)]
    return lines


def _when(span: Mapping[str, Any]) -> str:
    return f"from {span['start']:.1f} to {span['end']:.1f} s"


def _readable(line: Line, answer: Mapping[str, Any]) -> dict[str, str]:
    shown = {name.replace("_", " "): _cell(name, value) for name, value in line.items() if ":" not in name}
    del shown["unfamiliar"]
    if "score" in line:
        shown["training range"] = f"{shown.pop('training low')} to {shown.pop('training high')}"
        low, high = shown.pop("interval low"), shown.pop("interval high")
        shown["90% interval"] = f"{low} to {high}" if low else ""
    if "probabilities" in answer:
        runner_up, probability = sorted(answer["probabilities"].items(), key=lambda pair: -pair[1])[1]
        shown["runner-up"] = f"{runner_up} ({probability:.0%})"
        if answer["unfamiliar"]:
            shown |= {"label": "?", "probability": "", "runner-up": ""}
    if answer["unfamiliar"]:
        shown["note"] = "unfamiliar"
    return shown


def _lines(answer: Mapping[str, Any]) -> list[Line]:
    named = {name: answer[name] for name in ("video", "id", "start", "end") if name in answer}
    return [named | cells | {"unfamiliar": answer["unfamiliar"]} for cells in _own_cells(answer)]


def _own_cells(answer: Mapping[str, Any]) -> list[Line]:
    if "segments" in answer:
        return answer["segments"] or [dict.fromkeys(("start", "end", "label", "probability"))]
    if "polygons" in answer:
        return [{"time": each["time"], "vertices": written(each["vertices"])} for each in answer["polygons"]]
    if "label" in answer:
        chances = {f"p:{name}": chance for name, chance in answer["probabilities"].items()}
        return [{"label": answer["label"], "probability": max(chances.values())} | chances]
    seen = dict(zip(("training_low", "training_high"), answer["training_range"], strict=True))
    interval = dict(zip(("interval_low", "interval_high"), answer["interval"] or [None, None], strict=True))
    return [{"score": answer["score"], "typical_error": answer["typical_error"]} | seen | interval]


def _cell(name: str, value: Any) -> str:
    if value is None:
        return ""
    if name == "probability":
        return f"{value:.0%}"
    if isinstance(value, float):
        return f"{value:.2f}" if abs(value) >= 1 or name in ("start", "end", "time") else f"{value:.3g}"
    return " ".join(str(value).split())
