"""XML and JSON as data: no entities, and no nesting without end."""

import json
import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.parsers import expat

from data_manifests.errors import InputError

MAX_DEPTH = 50
MAX_ELEMENTS = 1_000_000
NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class _LimitedBuilder(ElementTree.TreeBuilder):
    depth = 0
    elements = 0

    def start(self, tag: str, attributes: dict[str, str]) -> ElementTree.Element:
        self.depth += 1
        self.elements += 1
        if self.depth > MAX_DEPTH:
            raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
        if self.elements > MAX_ELEMENTS:
            raise ValueError(f"it has more than {MAX_ELEMENTS:,} elements, which is the limit")
        return super().start(tag, attributes)

    def end(self, tag: str) -> ElementTree.Element:
        self.depth -= 1
        return super().end(tag)


def read_xml(path: Path) -> ElementTree.Element:
    builder = _LimitedBuilder()
    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler = builder.start
    parser.EndElementHandler = builder.end
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = _refuse_entities
    try:
        parser.Parse(path.read_bytes(), True)
    except (expat.ExpatError, ValueError, LookupError) as error:
        raise InputError(f"{path} cannot be read as XML: {error}. Export it again.") from None
    return builder.close()


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except RecursionError:
        raise InputError(f"{path} is nested too deeply to be annotations.") from None
    except ValueError as error:
        raise InputError(f"{path} cannot be read as JSON: {error}. Export it again.") from None


def as_xml(root: ElementTree.Element) -> str:
    ElementTree.indent(root, "    ")
    text = NOT_IN_XML.sub(" ", ElementTree.tostring(root, "unicode"))
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{text}\n'


def _refuse_entities(*declaration: object) -> None:
    raise ValueError("it declares an entity, which no annotation tool does")
