"""The kinds of input that a head can ask for, and which extractor makes each."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from data_manifests import InputError
from heads.data.streams import FrameDraw
from pipeline.extractors import EXTRACTORS, Actors, Clips, Extractor, Flow, Maps, Patches, Tracks
from pipeline.extractors.catalogue import models
from pipeline.extractors.clips import ClipExtractor
from pipeline.extractors.maps import I3D_NAME, PINNED

# From the name that the user gave, the head's preset, and the options of the run's other features, by role.
# It gives None if no extractor goes by that name.
Maker = Callable[[str, str | None, Mapping[str, Mapping[str, Any]]], Extractor | None]


def _by_kind(name: str, preset: str | None, others: Mapping[str, Mapping[str, Any]]) -> Extractor | None:
    return _with_preset(EXTRACTORS[name], preset) if name in EXTRACTORS and name != Clips.kind else None


@dataclass(frozen=True)
class GuideRun:
    """The kind of run whose last features an input is made of."""

    task: str
    example: str  # a head for that task


@dataclass(frozen=True)
class Role:
    """One input of a head. By default: any features with a vector for each time step, under the role's own name."""

    layouts: tuple[dict[str, int], ...] = ({"features": 2},)  # an entry must have one's arrays, with so many axes
    usual_names: tuple[str, ...] = ()  # the first is read unless the user names another
    maker: Maker = _by_kind
    training_only: bool = False
    otherwise: str = ""  # other ways out when it is missing
    if_absent: str | None = None  # what happens without it, if it is optional; such an input is not joined by time
    stand_in: str | None = None  # a kind of stage that serves instead, if another input was made from one
    streamed: str | None = None  # an array too large to hold, of which a few frames are read for each batch
    can_be_joined: bool = True  # as in a+b
    guide_run: GuideRun | None = None  # then it is that run's backbone, seen through that run

    @property
    def arrays(self) -> list[str]:
        return [name for layout in self.layouts for name in layout]


@dataclass(frozen=True)
class Needs:
    """What a head reads."""

    roles: Mapping[str, Role]  # `backbone` is always among them
    draw: FrameDraw | None = None  # how the frames of streamed inputs are chosen
    averages_denser_sets: bool = True  # in `a+b`; otherwise each of a's steps gets only b's nearest

    @property
    def reads_video(self) -> bool:
        return bool(self.draw and self.draw.from_video)

    def joining(self, roles: Iterable[str]) -> "Needs":
        """With a role for each further feature set of a backbone such as `a+b`."""
        backbone = self.roles["backbone"]
        further = backbone_roles(roles)[1:]
        if further and not backbone.can_be_joined:
            raise InputError(
                "This head reads maps or patches, which cannot be joined. Name one --backbone, or use pool."
            )
        return replace(self, roles={**self.roles, **dict.fromkeys(further, backbone)})


def flag_for(role: str) -> str:
    """What comes before the features' name on the command line."""
    return "--backbone " if role.partition("+")[0] == "backbone" else f"--input {role}="


def joined_names(backbone: str) -> dict[str, str]:
    return {
        f"backbone+{place}" if place else "backbone": name.strip() for place, name in enumerate(backbone.split("+"))
    }


def backbone_roles(roles: Iterable[str]) -> list[str]:
    return [role for role in roles if role.partition("+")[0] == "backbone"]


def _with_preset(kind: type[Extractor], preset: str | None, **options: Any) -> Extractor:
    return kind.configure(options, preset if preset in kind.presets else None)


def _clips(name: str, preset: str | None, others: Mapping[str, Mapping[str, Any]]) -> Extractor | None:
    kind = EXTRACTORS.get(name)
    if kind and kind is not Clips and issubclass(kind, ClipExtractor):
        return _with_preset(kind, preset)
    return next((each.extractor for each in models() if each.name == name and isinstance(each.extractor, Clips)), None)


def _only(kind: type[Extractor]) -> Maker:
    return lambda name, preset, others: _with_preset(kind, preset) if name == kind.kind else None


def _maps(name: str, preset: str | None, others: Mapping[str, Mapping[str, Any]]) -> Extractor | None:
    if name == I3D_NAME:
        return _with_preset(Maps, preset, model="i3d", stage="last")
    if name not in PINNED:
        import timm  # slow, and only a missing input comes this way

        if "@" in name or not timm.is_model(name):
            return None
    return _with_preset(Maps, preset, model=name, **({} if name.startswith("resnet") else {"stage": "last"}))


def _any_backbone(name: str, preset: str | None, others: Mapping[str, Mapping[str, Any]]) -> Extractor | None:
    return _clips(name, preset, others) or _maps(name, preset, others)


def _pooled_maps(name: str, preset: str | None, others: Mapping[str, Mapping[str, Any]]) -> Extractor | None:
    """Fine-tuning needs no maps. Their means give the baseline, and their recipe the frames and weights."""
    maps = _maps(name, preset, others)
    if not isinstance(maps, Maps):
        return None
    require_trainable(maps)
    return replace(maps, pooled=True, stage="last", **_frames_and_size(others.get("flow", {})))


def require_trainable(maps: Maps) -> None:
    if maps.model == "i3d":
        raise InputError("I3D cannot be fine-tuned here. Leave out --finetune, or use --backbone resnet18.")


def _flow(name: str, preset: str | None, others: Mapping[str, Mapping[str, Any]]) -> Extractor | None:
    """At the backbone's frames, and otherwise like the flow that there is."""
    if name != Flow.kind:
        return None
    backbone = _frames_and_size(others.get("backbone", {}))
    if "flow" in others:
        return Flow.configure({**others["flow"], "frames": backbone.get("frames", "all")})
    return Flow(**backbone)


def _frames_and_size(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: options[name] for name in ("frames", "size") if name in options}


CLIP_FEATURES = Role(({"features": 2},), ("i3d", "swin"), _clips)
ACTORS = Role(({"features": 3, "boxes": 3, "valid": 2},), ("actors",), _only(Actors), stand_in=Tracks.kind)
MAPS = Role(({"maps": 4},), ("resnet18", "inception_v3", I3D_NAME), _maps, can_be_joined=False)
STREAMED_MAPS = replace(MAPS, streamed="maps")
FINE_TUNED_MAPS = replace(STREAMED_MAPS, maker=_pooled_maps)
ANY_BACKBONE = Role(CLIP_FEATURES.layouts + MAPS.layouts, CLIP_FEATURES.usual_names + MAPS.usual_names, _any_backbone)
PATCHES = Role(({"patches": 4, "frame": 1},), ("patches",), _only(Patches), can_be_joined=False)
FORMATION_GUIDE = replace(PATCHES, guide_run=GuideRun("polygons", "formation"))
SEGMENTATION_GUIDE = replace(CLIP_FEATURES, guide_run=GuideRun("segments", "mstcn"))
FLOW = Role(
    ({"magnitude": 3},),
    ("flow",),
    _flow,
    training_only=True,
    otherwise="`--model dis` makes flow quickly and without weights. To train without flow, add --set flow_loss=off.",
    streamed="magnitude",
)
