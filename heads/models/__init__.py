"""One file for each head, with its loss, and the table of their names."""

from heads.models.base import Head
from heads.models.goat import Goat
from heads.models.ridge import Ridge
from heads.models.usdl import Usdl

HEADS: dict[str, type[Head]] = {"goat": Goat, "usdl": Usdl, "ridge": Ridge}
