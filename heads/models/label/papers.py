"""The recipes of the Flaming-Net and DFWSGAR papers, and where a run departs from them."""

from collections.abc import Mapping

from cache.store import FeatureSet
from heads.models.base import Departure, Undoable
from heads.models.logo import BFLOAT16

RECIPE = {
    "epochs": 30,
    "lr": 1e-4,
    "schedule": "ramp",
    "optimiser": "adam",
    "batch_size": 4,
    "backbone_lr": 1.0,
    "standardise": False,
    "linear_start": False,
    "centring": 0.0,
    "time_code": False,
    "dropout": 0.1,
    "tokens": 12,
    "blocks": 6,
    "heads": 4,
}
NBA = RECIPE | {"frames": 18, "motion_blocks": 2, "convs": 3, "kernel": 5, "padded": False, "weight_decay": 1e-4}
VOLLEYBALL = RECIPE | {
    "frames": 5,
    "motion_blocks": 1,
    "convs": 2,
    "kernel": 3,
    "weight_decay": 1e-3,
    "train_on": "train+val",
}
GUIDANCE = {"width": 128, "flow_weight": 1.0, "flow_by_doubt": True}
FLAMING = {"nba": NBA | GUIDANCE, "volleyball": VOLLEYBALL | GUIDANCE | {"sampling": "random"}}
DFWSGAR = {
    "nba": NBA | {"width": 256},
    "volleyball": VOLLEYBALL | {"width": 256, "blocks": 2, "heads": 2, "batch_size": 8},
}

FRAME_SIZE = [720, 1280]
DRAWN_FROM = {"nba": 72, "volleyball": 10}  # frames of a clip
BACKBONES = {"nba": ("resnet18",), "volleyball": ("resnet18", "inception_v3")}


def departures_of(preset: str, finetune: bool, features: Mapping[str, FeatureSet]) -> list[Departure]:
    backbone = features["backbone"]
    flow = features.get("flow")
    made = backbone.recipe.settings
    possible: dict[Departure, bool] = {
        "the epoch is chosen on val, or is the last; the authors of DFWSGAR report their best test epoch": True,
        BFLOAT16: True,
        Undoable(
            "the backbone is frozen, so no published accuracy applies; the paper trains it", "finetune", True
        ): True,
        "there is no motion block after layer3 (extract with --stage layer3)": (
            preset == "nba" and not finetune and made.get("stage") == "last"
        ),
        f"the backbone is {made.get('model', backbone.name)}; the paper's is {' or '.join(BACKBONES[preset])}": (
            made.get("model", "").partition(".")[0] not in BACKBONES[preset]
        ),
        "the ResNet-18 weights are timm's; DFWSGAR starts from torchvision's (extract with --weights FILE)": (
            made.get("model", "").startswith("resnet18") and not backbone.options.get("weights")
        ),
        f"frames are not resized to 720x1280 (extract with --preset {preset})": made.get("size") != FRAME_SIZE,
        f"training draws from {made.get('frames')} frames, not {DRAWN_FROM[preset]} (extract with --frames)": (
            made.get("frames") not in (None, DRAWN_FROM[preset])
        ),
    }
    if flow:
        model, size = (flow.recipe.settings.get(name) for name in ("model", "size"))
        possible[f"flow is from {model}; the paper's is from flownet2"] = model != "flownet2"
        possible["flow was not computed at 720x1280"] = size != FRAME_SIZE
        possible["the camera's motion is taken out of the flow"] = bool(flow.options.get("remove_camera_motion"))
    return [line for line, holds in possible.items() if holds]
