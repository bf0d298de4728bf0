"""ELAN's .eaf files. Annotations name time slots in milliseconds, or refer to an annotation that does."""

import math
import mimetypes
import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import quote, unquote
from xml.etree.ElementTree import Element, SubElement

from data_manifests.annotations.base import Annotation, Coding, NotAnnotations
from data_manifests.annotations.markup import as_xml, read_xml
from data_manifests.segments import Segment

Span = tuple[float, float]
NO_TIME = (math.nan, math.nan)
TIER = "events"


def read(path: Path) -> list[Coding]:
    """One coding for each linked video, since each may have its own origin."""
    root = read_xml(path)
    if root.tag != "ANNOTATION_DOCUMENT":
        raise NotAnnotations(f"{path} is not an ELAN file.")
    spans = _aligned_spans(root)
    _add_referring_spans(root, spans)
    annotations = [each for tier in root.iterfind("TIER") for each in _of_tier(tier, spans)]
    tiers = tuple(tier.attrib["TIER_ID"] for tier in root.iterfind("TIER"))

    media = root.findall("HEADER/MEDIA_DESCRIPTOR")
    videos = [each for each in media if not each.get("MIME_TYPE", "").startswith("audio")]
    codings = []
    for video in videos or [Element("none")]:
        origin = float(video.get("TIME_ORIGIN", 0))  # where in the video ELAN's clock starts
        own = [
            each._replace(start=(each.start + origin) / 1000, end=(each.end + origin) / 1000) for each in annotations
        ]
        codings.append(Coding(unquote(video.get("MEDIA_URL", "")) or None, own, empty_tiers=tiers))
    return codings


def _of_tier(tier: Element, spans: dict[str, Span]) -> list[Annotation]:
    """A tier without any text marks what it is named after. Among others, an empty annotation says nothing."""
    name = tier.attrib["TIER_ID"]
    values = {
        each.attrib["ANNOTATION_ID"]: each.findtext("ANNOTATION_VALUE", "").strip()
        for each in tier.iterfind("ANNOTATION/*")
    }
    if not any(values.values()):
        values = dict.fromkeys(values, name)
    return [Annotation(*spans.get(id, NO_TIME), value, (name,)) for id, value in values.items() if value]


def _aligned_spans(root: Element) -> dict[str, Span]:
    slots = root.iterfind("TIME_ORDER/TIME_SLOT[@TIME_VALUE]")
    times = {slot.attrib["TIME_SLOT_ID"]: float(slot.attrib["TIME_VALUE"]) for slot in slots}
    spans: dict[str, Span] = {}
    for tier in root.iterfind("TIER"):
        ends = {
            each.attrib["ANNOTATION_ID"]: (each.attrib["TIME_SLOT_REF1"], each.attrib["TIME_SLOT_REF2"])
            for each in tier.iterfind("ANNOTATION/ALIGNABLE_ANNOTATION")
        }
        _interpolate(times, dict(ends.values()))
        spans |= {id: (times.get(first, math.nan), times.get(last, math.nan)) for id, (first, last) in ends.items()}
    return spans


def _interpolate(times: dict[str, float], following: dict[str, str]) -> None:
    """Slots without a time are spread evenly between those with one, as ELAN shows them."""
    for first in [slot for slot in following if slot in times]:
        chain = [first, following.pop(first)]
        while chain[-1] not in times and chain[-1] in following:
            chain.append(following.pop(chain[-1]))
        if chain[-1] in times:
            step = (times[chain[-1]] - times[first]) / (len(chain) - 1)
            times |= {slot: times[first] + place * step for place, slot in enumerate(chain[1:-1], 1)}


def _add_referring_spans(root: Element, spans: dict[str, Span]) -> None:
    """The annotations of one tier that refer to one parent share its time evenly."""
    families: dict[str, list[list[str]]] = defaultdict(list)  # by parent
    for tier in root.iterfind("TIER"):
        children = defaultdict(list)
        for each in tier.iterfind("ANNOTATION/REF_ANNOTATION"):
            children[each.attrib["ANNOTATION_REF"]].append(each.attrib["ANNOTATION_ID"])
        for parent, ids in children.items():
            families[parent].append(ids)
    timed = list(spans)
    while timed:
        parent = timed.pop()
        start, end = spans[parent]
        for ids in families.pop(parent, []):
            step = (end - start) / len(ids)
            spans |= {id: (start + place * step, start + (place + 1) * step) for place, id in enumerate(ids)}
            timed += ids


def write(events: Sequence[Segment], video: Path | None, out: Path) -> str:
    schema = {
        "xmlns:xsi": "http://www.w3.org/2001/XMLSchema-instance",
        "xsi:noNamespaceSchemaLocation": "http://www.mpi.nl/tools/elan/EAFv3.0.xsd",
    }
    date = datetime.now(UTC).isoformat(timespec="seconds")
    root = Element("ANNOTATION_DOCUMENT", schema, AUTHOR="groupact", DATE=date, FORMAT="3.0", VERSION="3.0")
    header = SubElement(root, "HEADER", MEDIA_FILE="", TIME_UNITS="milliseconds")
    if video:
        kind = mimetypes.guess_type(video.name)[0] or "video/*"
        link = SubElement(header, "MEDIA_DESCRIPTOR", MEDIA_URL=video.resolve().as_uri(), MIME_TYPE=kind)
        with suppress(ValueError):  # on Windows, no relative path joins two drives
            link.set("RELATIVE_MEDIA_URL", "./" + quote(Path(os.path.relpath(video, out.parent)).as_posix()))
    SubElement(header, "PROPERTY", NAME="lastUsedAnnotationId").text = str(len(events))
    order = SubElement(root, "TIME_ORDER")
    tier = SubElement(root, "TIER", LINGUISTIC_TYPE_REF=TIER, TIER_ID=TIER)
    for number, event in enumerate(events, 1):
        slots = {"TIME_SLOT_REF1": f"ts{2 * number - 1}", "TIME_SLOT_REF2": f"ts{2 * number}"}
        for slot, seconds in zip(slots.values(), (event.start, event.end), strict=True):
            SubElement(order, "TIME_SLOT", TIME_SLOT_ID=slot, TIME_VALUE=str(round(1000 * seconds)))
        own = SubElement(SubElement(tier, "ANNOTATION"), "ALIGNABLE_ANNOTATION", slots, ANNOTATION_ID=f"a{number}")
        SubElement(own, "ANNOTATION_VALUE").text = event.label
    SubElement(root, "LINGUISTIC_TYPE", GRAPHIC_REFERENCES="false", LINGUISTIC_TYPE_ID=TIER, TIME_ALIGNABLE="true")
    return as_xml(root)
