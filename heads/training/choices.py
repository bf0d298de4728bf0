"""From a head's name, a preset and the user's options to its settings."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from cache.store import FeatureSet
from data_manifests import InputError
from heads.models import GOAT_REGRESSORS, head_named
from heads.models.base import STEP_OPTIONS, Head, Preset, Training, Undoable

Features = Mapping[str, FeatureSet]


@dataclass(frozen=True)
class Choices:
    head: str
    preset: str | None
    options: Mapping[str, Any]

    @classmethod
    def of(cls, head: str, preset: str | None, options: Mapping[str, Any]) -> "Choices":
        """`goat` stands for its regressor with a guide."""
        if head != "goat":
            return cls(head, preset, options)
        options = {"guide": "group", **options}
        regressor = str(options.pop("regressor", "usdl")).lower()
        if regressor not in GOAT_REGRESSORS:
            raise InputError(f"regressor = {regressor}: choose one of {', '.join(GOAT_REGRESSORS)}.")
        if str(options["guide"]).lower() == "none":
            raise InputError(f"GOAT needs a guide. Without one, the head is `{regressor}`.")
        return cls(regressor, preset, options)

    def __post_init__(self) -> None:
        self.head_type.settings_type.check_names(self.options, self.head)
        if not self.head_type.has_loss() and (idle := [name for name in self.options if name in STEP_OPTIONS]):
            raise InputError(
                f"{self.head} is solved at once, without gradient steps, so {idle[0]} would do nothing. Leave it out."
            )
        if self.preset is not None and self.preset not in self.head_type.presets:
            known = ", ".join(self.head_type.presets) or "none"
            raise InputError(f"{self.head} has no preset {self.preset!r}. Its presets: {known}.")

    @property
    def head_type(self) -> type[Head]:
        return head_named(self.head)

    def settings(self, features: Features | None = None) -> Training:
        """Without `features`, as far as they can be known before those are found."""
        return self.head_type.settings_type(**{**self._unchanged(features), **self.options})

    def departures(self, features: Features) -> list[str]:
        """Each way in which a run with a preset differs from the paper."""
        if not self.preset:
            return []
        paper = asdict(self.head_type.settings_type(**self._unchanged(features)))
        own, lines = asdict(self.settings(features)), self._fitted(features).departures
        undone = [each for each in lines if isinstance(each, Undoable) and own[each.option] == each.value]
        expected = {"guide", *(each.option for each in undone)}  # the guide picks a row of the paper's tables
        changed = [name for name in own if own[name] != paper[name] and name not in expected]
        return [str(each) for each in lines if each not in undone] + [
            f"{name} is {own[name]}; the preset has {paper[name]}" for name in changed
        ]

    def _unchanged(self, features: Features | None) -> dict[str, Any]:
        values = dict(self.head_type.presets[self.preset]) if self.preset else {}
        return self.head_type.defaults_for(features) | values | self._fitted(features).values if features else values

    def _fitted(self, features: Features) -> Preset:
        return self.head_type.fit_preset(self.preset, self.settings(), features) if self.preset else Preset({}, [])
