"""The kinds of input that a head can ask for, and which extractor makes each."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from cache.entry import Arrays
from data_manifests import InputError, Manifest, Row
from heads.data.streams import FrameDraw
from pipeline.catalogue import models
from pipeline.extractors import EXTRACTORS, Actors, Clips, Extractor, Flow, Maps, Patches
from pipeline.extractors.clips import ClipExtractor
from pipeline.extractors.maps import I3D_NAME, PINNED

# From the name that the user gave, the head's preset and the backbone's options. None if no extractor goes by it.
Maker = Callable[[str, str | None, Mapping[str, Any]], Extractor | None]


@dataclass(frozen=True)
class Role:
    layouts: tuple[dict[str, int], ...]  # an entry must have the arrays of one of these, with their number of axes
    usual_names: tuple[str, ...]
    maker: Maker
    training_only: bool = False
    otherwise: str = ""  # other ways out when it is missing
    if_absent: str | None = None  # what happens without it, if it is optional; such an input is not joined by time

    @property
    def arrays(self) -> list[str]:
        return [name for layout in self.layouts for name in layout]


@dataclass(frozen=True)
class Needs:
    """What a head reads, by the option that names it, and in which form."""

    roles: Mapping[str, Role]
    hold: Callable[[Mapping[str, Arrays]], Arrays]  # from each role's entry to the inputs that stay in memory
    draw: FrameDraw | None = None  # also stream some of the backbone's frames for each batch
    extra_target: Callable[[Manifest, Row], Any] | None = None  # for training videos

    def joining(self, roles: Iterable[str]) -> "Needs":
        """With a role for each further feature set of a backbone such as `a+b`."""
        if (further := backbone_roles(roles)[1:]) and (self.draw or self.roles["backbone"] is PATCHES):
            raise InputError(
                "This head reads maps or patches, which cannot be joined. Name one --backbone, or use pool."
            )
        return replace(self, roles={**self.roles, **dict.fromkeys(further, self.roles["backbone"])})


def joined_names(backbone: str) -> dict[str, str]:
    return {
        f"backbone+{place}" if place else "backbone": name.strip() for place, name in enumerate(backbone.split("+"))
    }


def backbone_roles(roles: Iterable[str]) -> list[str]:
    return [role for role in roles if role.partition("+")[0] == "backbone"]


def _with_preset(kind: type[Extractor], preset: str | None, **options: Any) -> Extractor:
    return kind.configure(options, preset if preset in kind.presets else None)


def _clips(name: str, preset: str | None, backbone: Mapping[str, Any]) -> Extractor | None:
    kind = EXTRACTORS.get(name)
    if kind and kind is not Clips and issubclass(kind, ClipExtractor):
        return _with_preset(kind, preset)
    return next((each.extractor for each in models() if each.name == name and isinstance(each.extractor, Clips)), None)


def _only(kind: type[Extractor]) -> Maker:
    return lambda name, preset, backbone: _with_preset(kind, preset) if name == kind.kind else None


def _maps(name: str, preset: str | None, backbone: Mapping[str, Any]) -> Extractor | None:
    if name == I3D_NAME:
        return _with_preset(Maps, preset, model="i3d", stage="last")
    if name not in PINNED:
        import timm  # slow, and only a missing input comes this way

        if "@" in name or not timm.is_model(name):
            return None
    return _with_preset(Maps, preset, model=name, **({} if name.startswith("resnet") else {"stage": "last"}))


def _any_backbone(name: str, preset: str | None, backbone: Mapping[str, Any]) -> Extractor | None:
    return _clips(name, preset, backbone) or _maps(name, preset, backbone)


def _flow(name: str, preset: str | None, backbone: Mapping[str, Any]) -> Extractor | None:
    return Flow(**frames_and_size(backbone)) if name == Flow.kind else None


def frames_and_size(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: options[name] for name in ("frames", "size") if name in options}


CLIPS = Role(({"features": 2},), ("i3d", "swin"), _clips)
ACTORS = Role(({"features": 3, "boxes": 3, "valid": 2},), ("actors",), _only(Actors))
MAPS = Role(({"maps": 4},), ("resnet18", "inception_v3", I3D_NAME), _maps)
ANY_BACKBONE = Role(CLIPS.layouts + MAPS.layouts, CLIPS.usual_names + MAPS.usual_names, _any_backbone)
PATCHES = Role(({"patches": 4, "frame": 1},), ("patches",), _only(Patches))
GUIDE = Role(CLIPS.layouts + PATCHES.layouts, CLIPS.usual_names, _clips)  # what a guide run reads
FLOW = Role(
    ({"magnitude": 3},),
    ("flow",),
    _flow,
    training_only=True,
    otherwise="`--model dis` makes flow quickly and without weights. To train without flow, add --set flow_loss=off.",
)
