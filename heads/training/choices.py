"""From a head's name, a preset and the user's options to its settings."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from cache.store import FeatureSet
from data_manifests import InputError
from heads.data.roles import joined_names
from heads.models import VARIANTS, head_named
from heads.models.base import STEP_OPTIONS, Head, Preset, Training, Undoable

FeaturesByRole = Mapping[str, FeatureSet]


@dataclass(frozen=True)
class Choices:
    head: str
    preset: str | None
    options: Mapping[str, Any]
    videos: int = 0  # that have a target

    @classmethod
    def of(cls, head: str, preset: str | None, options: Mapping[str, Any], videos: int = 0) -> "Choices":
        if head in VARIANTS:
            head, options = VARIANTS[head](options)
        return cls(head, preset, options, videos)

    def __post_init__(self) -> None:
        self.head_type.settings_type.check_names(self.options, self.name)
        if not self.head_type.has_loss() and (idle := [name for name in self.options if name in STEP_OPTIONS]):
            raise InputError(
                f"{self.name} takes no gradient steps of its own, so {idle[0]} would do nothing. Leave it out."
            )
        if self.preset is not None and self.preset not in self.head_type.presets:
            known = ", ".join(self.head_type.presets) or "none"
            raise InputError(f"{self.name} has no preset {self.preset!r}. Its presets: {known}.")

    @property
    def name(self) -> str:
        return self.head.partition("/")[0]

    @property
    def head_type(self) -> type[Head]:
        return head_named(self.head)

    def settings(self, features: FeaturesByRole | None = None) -> Training:
        """Without `features`, as far as they can be known before those are found."""
        return self.head_type.settings_type(**{**self._unchanged(features), **self.options})

    def input_names(self, backbone: str, given: Mapping[str, str]) -> dict[str, str]:
        """The features' name for each role that the head declares, but for those that come from a guide run."""
        roles = self.head_type.needs(self.settings()).roles
        nameable = [role for role, kind in roles.items() if role != "backbone" and not kind.guide_run]
        spelt = {role.replace("-", "_"): role for role in nameable}  # the command line does not tell - from _
        given = {spelt.get(role, role): name for role, name in given.items()}
        for role in given:
            if role not in nameable:
                known = ", ".join(nameable) or "none"
                raise InputError(f"{self.name} reads no input {role!r} with these options. Its other inputs: {known}.")
        names = joined_names(backbone)
        for role in nameable:
            usual_names = roles[role].usual_names
            names[role] = given.get(role) or (usual_names[0] if usual_names else role)
        return names

    def departures(self, features: FeaturesByRole) -> list[str]:
        """Each way in which a run with a preset differs from the paper."""
        if not self.preset:
            return []
        paper = asdict(self.head_type.settings_type(**self._unchanged(features)))
        own = asdict(self.settings(features))
        lines = self._fitted(features).departures
        undone = [each for each in lines if isinstance(each, Undoable) and own[each.option] == each.value]
        expected = {"guide", *(each.option for each in undone)}  # the guide picks a row of the paper's tables
        changed = [name for name in own if own[name] != paper[name] and name not in expected]
        remaining = [str(each) for each in lines if each not in undone]
        return remaining + [f"{name} is {own[name]}; the preset has {paper[name]}" for name in changed]

    def _unchanged(self, features: FeaturesByRole | None) -> dict[str, Any]:
        values = dict(self.head_type.presets[self.preset]) if self.preset else {}
        if not features:
            return values
        return self.head_type.defaults_for(features, self.videos) | values | self._fitted(features).values

    def _fitted(self, features: FeaturesByRole) -> Preset:
        return self.head_type.fit_preset(self.preset, self.settings(), features) if self.preset else Preset({}, [])
