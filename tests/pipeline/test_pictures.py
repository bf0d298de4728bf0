"""Colour scales and fonts."""

import numpy as np
import pytest

from data_manifests import InputError
from pipeline.pictures import drawing, fonts


def test_neither_a_wild_cell_nor_a_wild_frame_sets_the_scale_of_flow():
    speeds = np.zeros((6, 20, 20))
    speeds[:, 5:10, 5:10] = 4
    speeds[:, 0, 0], speeds[3] = 900, 300
    assert drawing.high_speed(speeds) == 4
    drawn = drawing.with_heat(np.zeros((20, 20, 3), np.uint8), speeds[0], top=4)
    assert (drawn[7, 7] == drawn[0, 0]).all() and (drawn[7, 7] != drawn[15, 15]).any()


def test_each_letter_gets_a_font_that_has_it(monkeypatch):
    assert fonts.runs_by_font("1 打架한") == [("1 ", fonts.USUAL), ("打架한", fonts.EAST_ASIAN)]
    monkeypatch.setattr(fonts, "_system_fonts", list)
    with pytest.raises(InputError, match="No font"):
        fonts.runs_by_font("\N{EGYPTIAN HIEROGLYPH A001}")
