"""Sportscode's XML, which Nacsport, Dartfish and others also exchange. It names no video."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement

from data_manifests.annotations.base import Annotation, Coding, NotAnnotations, tool_seconds
from data_manifests.annotations.markup import as_xml, read_xml
from data_manifests.errors import refuse_problems
from data_manifests.segments import Segment


def read(path: Path) -> list[Coding]:
    listed = next(read_xml(path).iter("ALL_INSTANCES"), None)
    if listed is None:
        raise NotAnnotations(f"{path} is not a Sportscode file: it has no ALL_INSTANCES.")
    instances = listed.findall("instance")
    annotations = []
    problems = []
    for number, instance in enumerate(instances, 1):
        try:
            start, end = (tool_seconds(instance.findtext(name, "").strip()) for name in ("start", "end"))
        except ValueError as error:
            problems.append(f"instance {number}: its start or end {error}")
            continue
        if not (code := instance.findtext("code", "").strip()):
            problems.append(f"instance {number} has no code")
        texts = [each.findtext("text", "").strip() for each in instance.iterfind("label")]
        annotations.append(Annotation(start, end, code, tuple(filter(None, texts))))
    refuse_problems(path, problems)
    return [Coding(None, annotations)]


def write(events: Sequence[Segment], video: Path | None, out: Path) -> str:
    root = Element("file")
    instances = SubElement(root, "ALL_INSTANCES")
    for number, event in enumerate(events, 1):
        instance = SubElement(instances, "instance")
        fields = {"ID": str(number), "start": f"{event.start:.6f}", "end": f"{event.end:.6f}", "code": event.label}
        for name, text in fields.items():
            SubElement(instance, name).text = text
    return as_xml(root)
