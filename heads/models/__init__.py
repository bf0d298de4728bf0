"""One file for each head, with its loss, and the table of their names."""

from collections.abc import Callable, Mapping
from typing import Any

from data_manifests import InputError
from heads.models.auto import LabelAuto, ScoreAuto, SegmentsAuto
from heads.models.base import Head
from heads.models.formation.detector import FormationDetector
from heads.models.formation.per_patch import PerPatch
from heads.models.goat import guided_regressor
from heads.models.kernel import LabelKernel, ScoreKernel
from heads.models.label.dfwsgar import Dfwsgar
from heads.models.label.flaming import Flaming
from heads.models.label.pool import Pool
from heads.models.score.action_net import ActionNet
from heads.models.score.core import Core
from heads.models.score.gdlt import Gdlt
from heads.models.score.ridge import Ridge
from heads.models.score.tsa import Tsa
from heads.models.score.usdl import Usdl
from heads.models.segments.asformer import AsFormer
from heads.models.segments.asrf import Asrf
from heads.models.segments.mstcn import MsTcn
from heads.models.segments.per_row import PerRow
from heads.models.segments.smoothed import StepKernel
from heads.models.segments.sstda import Sstda

HEADS: dict[str, type[Head]] = {
    "usdl": Usdl,
    "core": Core,
    "tsa": Tsa,
    "action-net": ActionNet,
    "gdlt": Gdlt,
    "ridge": Ridge,
    "flaming": Flaming,
    "dfwsgar": Dfwsgar,
    "pool": Pool,
    "mstcn": MsTcn,
    "asformer": AsFormer,
    "asrf": Asrf,
    "sstda": Sstda,
    "per-row": PerRow,
    "formation": FormationDetector,
    "per-patch": PerPatch,
    "kernel/score": ScoreKernel,
    "kernel/label": LabelKernel,
    "kernel/segments": StepKernel,
    "auto/score": ScoreAuto,
    "auto/label": LabelAuto,
    "auto/segments": SegmentsAuto,
}
# Names that stand for one of those heads with some options. Each gives that head's name, and all of its options.
VARIANTS: dict[str, Callable[[Mapping[str, Any]], tuple[str, dict[str, Any]]]] = {"goat": guided_regressor}


def tasks_of(name: str) -> list[str]:
    """Of a name that has a head for each of several tasks, as `NAME/TASK`."""
    return [key.partition("/")[2] for key in HEADS if key.startswith(f"{name}/")]


def head_named(name: str) -> type[Head]:
    if name not in HEADS:
        names = dict.fromkeys(key.partition("/")[0] for key in [*VARIANTS, *HEADS])
        raise InputError(
            f"There is no head {name!r}. Choose from: {', '.join(names)}. "
            "If it is your own, name its file with --plugin FILE."
        )
    return HEADS[name]
