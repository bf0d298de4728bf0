"""What a user asks `heads train` for."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cache.store import FeatureSet
from cache.view import CacheView
from data_manifests.options import flag
from heads.data.roles import backbone_roles
from heads.training.choices import Choices
from pipeline.plugins import source_file


@dataclass(frozen=True)
class Request:
    view: CacheView
    head: str
    network: str  # the same, or for a head of several tasks its key in HEADS
    options: Mapping[str, object]  # as they were given
    tries: Mapping[str, Sequence[object]]  # options whose values are compared first
    choices: Choices
    names: Mapping[str, str]  # of the features, by role
    target: str | None
    guide_run: Path | None
    seed: int
    seeds: int
    folds: int | None
    keep_outliers: bool
    device: str | None
    extract: bool  # whether missing features may be extracted
    with_report: bool

    def with_tried(self, options: Mapping[str, object]) -> "Request":
        choices = Choices.of(self.network, self.choices.preset, {**self.options, **options}, self.choices.videos)
        roles = choices.head_type.needs(choices.settings()).roles
        names = choices.input_names("", {}) | {
            role: name for role, name in self.names.items() if role.partition("+")[0] in roles
        }
        return replace(self, choices=choices, names=names)

    def command(self, features: Mapping[str, FeatureSet]) -> str:
        """The one that makes the same run again."""
        backbones = backbone_roles(self.names)
        words = ["heads", "train", self.head, "--backbone", "+".join(features[role].handle for role in backbones)]
        for role in self.names:
            if role in features and role not in backbones:
                words += ["--input", f"{role}={features[role].handle}"]
        values = {"guide_run": self.guide_run, "target": self.target, "preset": self.choices.preset}
        for name, value in {**values, "seed": self.seed, "folds": self.folds}.items():
            if value:
                words += [flag(name), str(value)]
        if self.network != self.head:
            words += ["--task", self.choices.head_type.task_type.column]
        for name, tried in self.tries.items():
            words += ["--try", f"{name}={','.join(map(str, tried))}"]
        if self.seeds > 1:
            words += ["--seeds", str(self.seeds)]
        if self.keep_outliers:
            words.append("--keep-outliers")
        for name, option in sorted(self.options.items()):
            words += ["--set", f"{name}={option}"]
        head_type = self.choices.head_type
        if head_type.is_plugin() and (plugin := source_file(head_type)):
            words += ["--plugin", str(plugin)]
        return self.view.command(shlex.join(words))
