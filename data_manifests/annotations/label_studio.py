"""Label Studio's timeline labels: a JSON or JSON-MIN export, or one annotation as its webhooks send it."""

import re
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from data_manifests.annotations.base import Annotation, Coding
from data_manifests.media.finding import VIDEO_SUFFIXES

UPLOAD_PREFIX = re.compile(r"(?<=/)[0-9a-f]{8}-(?=[^/]+$)")
FRAME_RATE = re.compile(r"<Video\b[^<>]*\bframerate\s*=\s*[\"']([^\"']+)", re.IGNORECASE)


def codings_in(item: dict[str, Any]) -> list[Coding]:
    """Of one task. One that nobody has annotated has none, since it says nothing of its video."""
    task = item["task"] if isinstance(item.get("task"), dict) else item
    data = task.get("data", task)
    passes = [item["annotation"]] if "annotation" in item else task.get("annotations", [])
    results = {
        str(each.get("id", number)): [
            (result["from_name"], result["value"]) for result in each["result"] if "ranges" in result.get("value", {})
        ]
        for number, each in enumerate(passes, 1)
        if not each.get("was_cancelled")
    }
    if "annotation_id" in item:  # JSON-MIN
        values = [(name, each) for name, own in item.items() if isinstance(own, list) for each in own]
        results[str(item["annotation_id"])] = [pair for pair in values if "ranges" in pair[1]]

    rate = _rate_of(item, data)
    codings = []
    for name, values in results.items():
        annotations = [  # frames count from 1, and the last is included
            Annotation(
                (float(span["start"]) - 1) / (rate or 1), float(span["end"]) / (rate or 1), label.strip(), (control,)
            )
            for control, value in values
            for span in value["ranges"]
            for label in value["timelinelabels"]
        ]
        codings.append(Coding(_video_of(data), annotations, name, is_in_frames=not rate))
    return codings


def _rate_of(item: dict[str, Any], data: dict[str, Any]) -> float | None:
    """The project's settings have it, and exports lack those."""
    project = item.get("project")
    if not isinstance(project, dict) or not (found := FRAME_RATE.search(project.get("label_config", ""))):
        return None
    return float(data[found[1][1:]] if found[1].startswith("$") else found[1])


def _video_of(data: dict[str, Any]) -> str | None:
    paths = {name: _path_in(value) for name, value in data.items() if isinstance(value, str)}
    videos = (path for path in paths.values() if PurePosixPath(path).suffix.lower() in VIDEO_SUFFIXES)
    return paths.get("video") or next(videos, None)


def _path_in(address: str) -> str:
    parts = urlsplit(address)
    if local := parse_qs(parts.query).get("d"):
        return local[0]
    path = unquote(parts.path)
    return UPLOAD_PREFIX.sub("", path) if "upload/" in path else path
