"""One look for all charts, and their files."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

from cache.files import atomic_path
from data_manifests import InputError
from pipeline.pictures.fonts import families_for

FORMATS = ("png", "jpg", "jpeg", "svg", "pdf")
INK = "#1c2430"
FAINT = "#8a94a3"
STYLE = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": FAINT,
    "axes.labelcolor": INK,
    "xtick.color": INK,
    "ytick.color": INK,
    "font.size": 10,
    "legend.frameon": False,
    "text.parse_math": False,  # a label with dollar signs is no formula
    "svg.fonttype": "none",
    "svg.hashsalt": "groupact",
}


@contextmanager
def chart(width: float, height: float, users_text: str = "") -> Iterator[Figure]:
    """In inches. Save it inside the block. `users_text` holds the ids and labels that it will show."""
    style = STYLE | {"font.family": families_for(users_text)} if not users_text.isascii() else STYLE
    with mpl.rc_context(style), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield Figure((width, height), layout="constrained")


def as_svg(figure: Figure) -> bytes:
    drawn = io.BytesIO()
    figure.savefig(drawn, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Type", "Format"]))
    return drawn.getvalue()


def check_picture_path(path: Path) -> None:
    if path.suffix.lower()[1:] not in FORMATS or path.is_dir():
        raise InputError(f"{path} must be a file name that ends in .png, .jpg, .svg or .pdf.")


def save(figure: Figure, path: Path) -> None:
    with atomic_path(path) as temporary:
        figure.savefig(temporary, format=path.suffix.lower()[1:], dpi=130)
