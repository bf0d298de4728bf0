"""Fonts that have the letters of users' labels, in whatever script."""

import functools
from collections.abc import Iterator
from pathlib import Path

import matplotlib as mpl
import noto_cjk_sans_jp_regular
from matplotlib import font_manager, ft2font

from data_manifests import InputError

USUAL = str(Path(mpl.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"))
EAST_ASIAN = str(noto_cjk_sans_jp_regular.FONT_PATH)  # with Chinese and Korean as well


def runs_by_font(text: str) -> list[tuple[str, str]]:
    """The text in pieces, each with the file of its font. A symbol that no font has is left out."""
    runs: list[tuple[str, str]] = []
    for character in text:
        font = _font_with(character)
        if font is None and character.isalnum():
            raise InputError(
                f"No font on this machine has the letter {character!r} of {text!r}. "
                "Install one for that script; on Debian and Ubuntu, the package fonts-noto-core."
            )
        if font is None:
            continue
        if runs and runs[-1][1] == font:
            runs[-1] = (runs[-1][0] + character, font)
        else:
            runs.append((character, font))
    return runs


def families_for(text: str) -> list[str]:
    """For matplotlib, which takes each letter from the first family that has it."""
    files = dict.fromkeys([USUAL, *filter(None, map(_font_with, text))])
    return list(map(_registered_family, files))


@functools.cache
def _registered_family(file: str) -> str:
    font_manager.fontManager.addfont(file)
    return ft2font.FT2Font(file).family_name


@functools.cache
def _font_with(character: str) -> str | None:
    return next((file for file in _font_files() if ord(character) in _characters_of(file)), None)


def _font_files() -> Iterator[str]:
    yield USUAL
    yield EAST_ASIAN
    yield from _system_fonts()


@functools.cache
def _system_fonts() -> list[str]:
    """Plain weights first. Apple's Last Resort font has a box for every character."""
    files = [file for file in font_manager.findSystemFonts() if "LastResort" not in file]
    return sorted(files, key=lambda file: ("Regular" not in file, file))


@functools.cache
def _characters_of(file: str) -> frozenset[int]:
    try:
        font = ft2font.FT2Font(file)
    except (OSError, RuntimeError):
        return frozenset()
    return frozenset(font.get_charmap()) if font.scalable else frozenset()
