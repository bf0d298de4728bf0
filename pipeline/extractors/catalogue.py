"""`pipe models`: the models that we know, and where their weights are."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from data_manifests import InputError
from pipeline.extractors import Extractor, actors, boxes, flow, i3d, i3d_flow, maps, swin, zoo
from pipeline.extractors.weights import HubWeights, UrlWeights

SWIN_WIDTHS = {"swin-t": 768, "swin-s": 768, "swin-b": 1024}
ON_THE_HUB = {
    "microsoft/xclip-base-patch32": (512, "MIT"),
    "facebook/dinov2-small": (384, "Apache-2.0"),
    "google/siglip2-base-patch16-224": (768, "Apache-2.0"),  # of `pipe search`
}
TORCHVISION = "BSD-3-Clause; see the training data's terms"


@dataclass(frozen=True)
class KnownModel:
    name: str
    width: int | None  # of a row's vector or cell
    licence: str
    weights: UrlWeights | HubWeights | None
    extractor: Extractor

    def described(self) -> dict[str, object]:
        return {
            "name": self.name,
            "width": self.width,
            "licence": self.licence,
            "downloaded": self.weights.downloaded() is not None if self.weights else None,
            "source": self.weights.url if self.weights else None,
            "command": self.extractor.command(self.extractor.default_name),
        }


def models() -> list[KnownModel]:
    listed = [
        KnownModel("i3d", 1024, "Apache-2.0", i3d.KINETICS, i3d.I3D()),
        KnownModel("i3d-flow", 1024, "Apache-2.0", i3d_flow.KINETICS_FLOW, i3d_flow.I3DFlow()),
    ]
    for name, width in SWIN_WIDTHS.items():
        listed.append(KnownModel(name, width, TORCHVISION, swin.KINETICS[name], swin.Swin.configure({"model": name})))
        inflated = swin.Swin.configure({"model": name, "weights": "imagenet"})
        listed.append(KnownModel(f"{name}-imagenet", width, "MIT", swin.IMAGENET[name], inflated))
    for name, each in zoo.PYTORCHVIDEO.items():
        listed.append(KnownModel(name, each.width, "Apache-2.0", each.weights, zoo.Clips(model=f"pytorchvideo:{name}")))
    for repo, (width, licence) in ON_THE_HUB.items():
        listed.append(
            KnownModel(repo.partition("/")[2], width, licence, HubWeights(repo), zoo.Clips(model=f"hf:{repo}"))
        )
    for name, weights in flow.WEIGHTS.items():
        licence = "research only" if name == "flownet2" else TORCHVISION
        listed.append(KnownModel(name, None, licence, weights, flow.Flow.configure({"model": name})))
    return [
        *listed,
        KnownModel("dis", None, "Apache-2.0", None, flow.Flow(model="dis")),
        KnownModel("resnet18", 512, "Apache-2.0", maps.RESNET18, maps.Maps()),
        KnownModel("inception_v3", 1056, "Apache-2.0", actors.INCEPTION, actors.Actors()),
        KnownModel("detr", None, "Apache-2.0", boxes.DETR, boxes.Boxes()),
    ]


def download(names: Sequence[str]) -> tuple[list[Path], dict[str, str]]:
    """Names from the list, `all`, hf:REPO or timm:NAME. Returns the files, and the reason for each failure."""
    known = {each.name: each.extractor for each in models()}
    if unknown := [name for name in names if name not in known and name != "all" and ":" not in name]:
        raise InputError(f"There is no model {unknown[0]!r}. Choose from: all, {', '.join(known)}, hf:REPO, timm:NAME.")
    files = []
    failures = {}
    for name in known if "all" in names else names:
        try:
            files += (known.get(name) or zoo.Clips(model=name)).weight_files()
        except InputError as error:
            failures[name] = str(error)
    return files, failures
