"""Which module reads or writes a file."""

import functools
from pathlib import Path

import xxhash

from data_manifests.annotations import boris, elan, label_studio, own, sportscode, webvtt
from data_manifests.annotations.base import MAX_ANNOTATIONS, Coding, NotAnnotations
from data_manifests.annotations.markup import read_json
from data_manifests.errors import InputError
from data_manifests.table import NoHeader, read_table

MAX_BYTES = 50_000_000
LONGEST_PREAMBLE = 500  # lines
WRITERS = {".eaf": elan.write, ".xml": sportscode.write, ".vtt": webvtt.write}


def read_codings(path: Path) -> list[Coding]:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(
            f"{path} is larger than {MAX_BYTES // 10**6} MB, which is the limit for annotations. Split it."
        )
    return _parsed(path, xxhash.xxh3_128_hexdigest(path.read_bytes()))


@functools.lru_cache(8)
def _parsed(path: Path, digest: str) -> list[Coding]:
    """Thousands of rows may name one file. The digest is there so that an edited one is read again."""
    read = READERS.get(path.suffix.lower(), _read_table)
    try:
        codings = read(path)
    except (KeyError, ValueError, TypeError, AttributeError, ArithmeticError) as error:  # JSON can hold any shape
        raise InputError(f"{path} is not as its tool writes it ({type(error).__name__}: {error}).") from None
    if any(len(each.annotations) > MAX_ANNOTATIONS for each in codings):
        raise InputError(f"{path} has more than {MAX_ANNOTATIONS:,} annotations, which is the limit. Split it.")
    return codings


def _read_table(path: Path) -> list[Coding]:
    try:
        table = read_table(
            path, own.KEYS + boris.KEYS, own.KNOWN_COLUMNS + boris.COLUMNS, MAX_ANNOTATIONS, LONGEST_PREAMBLE
        )
    except NoHeader:
        raise NotAnnotations(
            f"{path} has no header row with a column named 'start', as a CSV of start,end,label has, "
            "or 'Behavior', as an export of BORIS has."
        ) from None
    if "behavior" in table.columns and "start" not in table.columns and {"time", "start (s)"} & set(table.columns):
        return boris.read(path, table)
    return own.read(path, table)


def _read_json(path: Path) -> list[Coding]:
    content = read_json(path)
    items = content if isinstance(content, list) else [content]
    codings = []
    for item in items:
        keys = set(item) if isinstance(item, dict) else set()
        if {"video", "segments"} <= keys:
            codings.append(own.coding_of_answer(item))
        elif {"annotation", "annotations", "annotation_id"} & keys:
            codings += label_studio.codings_in(item)
    if not any(each.annotations for each in codings):
        raise NotAnnotations(f"{path} holds no timeline labels of Label Studio, and no segments.")
    return codings


READERS = {".eaf": elan.read, ".xml": sportscode.read, ".vtt": webvtt.read, ".json": _read_json}
