"""One file for each head, with its loss, and the table of their names."""

from heads.models.base import Head
from heads.models.label.dfwsgar import Dfwsgar
from heads.models.label.flaming import Flaming
from heads.models.label.pool import Pool
from heads.models.score.goat import Goat
from heads.models.score.ridge import Ridge
from heads.models.score.usdl import Usdl

HEADS: dict[str, type[Head]] = {
    "goat": Goat,
    "usdl": Usdl,
    "ridge": Ridge,
    "flaming": Flaming,
    "dfwsgar": Dfwsgar,
    "pool": Pool,
}
