"""WebVTT, which players show as subtitles."""

import html
import re
from collections.abc import Sequence
from pathlib import Path

from data_manifests.annotations.base import Annotation, Coding, NotAnnotations
from data_manifests.numbers import parse_seconds
from data_manifests.segments import Segment

CUE = re.compile(r"^([\d:.]+)[ \t]+-->[ \t]+([\d:.]+).*\n((?:.+\n)+)", re.MULTILINE)


def read(path: Path) -> list[Coding]:
    text = path.read_text(encoding="utf-8-sig") + "\n"
    if not text.startswith("WEBVTT"):
        raise NotAnnotations(f"{path} is not a WebVTT file.")
    annotations = []
    for start, end, said in CUE.findall(text):
        label = " ".join(html.unescape(re.sub(r"<[^<>]*>", "", said)).split())
        annotations.append(Annotation(parse_seconds(start), parse_seconds(end), label))
    return [Coding(None, annotations)]


def write(events: Sequence[Segment], video: Path | None, out: Path) -> str:
    cues = [
        f"{_clock(each.start)} --> {_clock(each.end)}\n{html.escape(' '.join(each.label.split()), quote=False)}\n"
        for each in events
    ]
    return "\n".join(["WEBVTT\n", *cues])


def _clock(seconds: float) -> str:
    minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
