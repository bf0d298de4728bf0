"""Formations drawn in Labelme: one JSON file for each annotated frame."""

import json
import math
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from data_manifests.errors import InputError
from data_manifests.table import plain_spelling

SHAPE_TYPES = ("polygon", "rectangle", "oriented_rectangle", "circle", "line", "linestrip", "point", "points", "mask")


@dataclass(frozen=True)
class Formation:
    file: Path
    image: str  # the frame's file name
    vertices: list[tuple[float, float]]  # x, y in 0..1; none if the frame has no formation


def read_formations(path: Path) -> list[Formation]:
    return list(map(_read, labelme_files(path)))


def labelme_files(path: Path) -> list[Path]:
    """One file, or all in a folder."""
    files = sorted(each for each in path.iterdir() if _is_labelme(each)) if path.is_dir() else [path]
    if not files or not files[0].is_file():
        raise InputError(f"There is no Labelme JSON file at {path} (paths are relative to the manifest's folder).")
    return files


def _is_labelme(file: Path) -> bool:
    return file.suffix.lower() == ".json" and not file.name.startswith(".")


def _read(file: Path) -> Formation:
    try:
        saved = json.loads(file.read_bytes())
        width, height = saved["imageWidth"], saved["imageHeight"]
        kinds = [plain_spelling(shape.get("shape_type") or "polygon") for shape in saved["shapes"]]
        drawn = [shape["points"] for shape, kind in zip(saved["shapes"], kinds, strict=True) if kind == "polygon"]
        polygons = [[(x / width, y / height) for x, y in points] for points in drawn]
        image = PureWindowsPath(saved.get("imagePath") or file.name).name
    except (ValueError, KeyError, TypeError, AttributeError, ZeroDivisionError) as error:
        raise InputError(
            f"{file} is not a Labelme file with shapes, imageWidth and imageHeight ({type(error).__name__}: {error})."
        ) from None
    if unknown := [kind for kind in kinds if kind not in SHAPE_TYPES]:
        raise InputError(f"{file} has the shape_type {unknown[0]!r}, which Labelme lacks. A formation is a polygon.")
    if len(polygons) > 1:
        raise InputError(f"{file} has {len(polygons)} polygons, but a frame can have only one formation.")
    vertices = polygons[0] if polygons else []
    if not all(math.isclose(value, 0.5, abs_tol=0.55) for vertex in vertices for value in vertex):
        raise InputError(f"{file} has a vertex outside its {width}x{height} image.")
    return Formation(file, image, vertices)
