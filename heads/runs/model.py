"""A run's model: its head, the linear baseline beside it, and all that they need to answer for a manifest's rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from cache.arrays import Arrays
from cache.store import FeatureSet
from cache.view import CacheView
from data_manifests import InputError, Row
from heads.data.examples import Example, by_video, collate
from heads.data.inputs import Inputs
from heads.data.loading import LoadedRow, widths_of
from heads.data.roles import Needs
from heads.models import head_named
from heads.models.base import Head
from heads.models.predicting import predict
from heads.results.outcomes import Answer, Outcome
from heads.runs.description import Description
from heads.runs.familiarity import Familiarity
from heads.runs.folder import RunFolder
from heads.runs.loading import RowLoader
from heads.tasks.events import EventRule, Steps
from heads.tasks.segment_metrics import runs_of
from heads.tasks.segments import SegmentsTask
from pipeline.hardware.devices import pick_device, working_on
from pipeline.stages import with_weights


@dataclass(frozen=True)
class Output:
    """A head's prediction for one example, without what it says of unfamiliar footage."""

    prediction: np.ndarray
    unfamiliar: np.ndarray  # a flag for each of its time steps, or one for the whole
    steps: Steps | None = None  # a segmenter's probabilities

    @property
    def is_unfamiliar(self) -> bool:
        """For the most part."""
        return bool(self.unfamiliar.mean() > 0.5)


class Model(nn.Module):
    def __init__(self, description: Description, device: torch.device, guide: "Model | None" = None) -> None:
        """Untrained, and on the CPU until it is moved."""
        super().__init__()
        head_type = head_named(description.network)
        self.description = description
        self.device = device
        self.features = description.features
        self.settings = head_type.settings_type(**description.options)
        self.task = head_type.task_type(description.rows_of("train"), self.settings)
        widths = description.widths | self.task.widths()
        baseline_type = head_named(self.task.baseline)
        self.head = head_type.build(self.settings, widths, self.features["backbone"])
        self.baseline_settings = baseline_type.settings_type()
        self.baseline = baseline_type(self.baseline_settings, widths)
        self.familiarity = Familiarity.from_arrays({})
        self.sketches: np.ndarray | None = None  # of each of the description's rows, to know their copies by
        self.rule = self.baseline_rule = EventRule()  # of a segmenter
        self._guides = [guide]  # in a list, where it is not taken for a part of this model's weights

    @classmethod
    def load(cls, run_path: Path, device: str | None = None) -> "Model":
        folder = RunFolder(run_path)
        if members := folder.description.members:
            raise InputError(f"{run_path} holds several runs. Name one, such as {run_path / members[0]}.")
        guide = cls.load(folder.guide_path, device) if folder.description.guide_run else None
        model = cls(folder.description, pick_device(device), guide)
        folder.load_weights(model)
        training_set = folder.read_training_set()
        model.familiarity = Familiarity.from_arrays(training_set)
        model.sketches = training_set.get("sketches")
        if "event_rules" in training_set:
            model.rule, model.baseline_rule = map(EventRule.from_array, training_set["event_rules"])
        return model.to(model.device).eval()

    def save(self, folder: RunFolder) -> None:
        assert self.sketches is not None
        rules = np.stack([self.rule.as_array(), self.baseline_rule.as_array()])
        folder.save_model(self, vars(self.familiarity) | {"sketches": self.sketches, "event_rules": rules})

    def choose_rules(self, train: Sequence[Example], val: Sequence[Example]) -> None:
        """A segmenter's, on val and on whatever left-out predictions it has of the training videos."""
        if not isinstance(self.task, SegmentsTask):
            return
        rules = []
        for head in (self.head, self.baseline):
            held_out = list(zip(val, predict(head, val, self.device, method="blendable"), strict=True))
            if head.left_out_predictions is not None:
                held_out += zip(train, head.left_out_predictions, strict=True)
            rules.append(self.task.rule_for(train, held_out))
        self.rule, self.baseline_rule = rules

    def move_threshold(self, threshold: float | None) -> None:
        if threshold is None:
            return
        if not 0 < threshold <= 1:
            raise InputError(f"--threshold {threshold:g} is a probability: give one above 0 and at most 1.")
        self.rule = replace(self.rule, threshold=threshold)

    @property
    def guide(self) -> "Model | None":
        return self._guides[0]

    @property
    def needs(self) -> Needs:
        needs = self.head.needs(self.settings).joining(self.features)
        return replace(needs, averages_denser_sets=self.description.averages_denser_sets)

    @property
    def features_read(self) -> dict[str, FeatureSet]:
        """Those that a video needs once training is over."""
        return {role: each for role, each in self.features.items() if not self.needs.roles[role].training_only}

    def use_weights(self, files: Sequence[Path], view: CacheView) -> None:
        """Files that stand in for a backbone's weights that have moved."""
        self.features = with_weights(self.features, files, view)

    def cached(self, view: CacheView, rows: Sequence[Row]) -> list[Row]:
        """Those whose inputs are all at hand."""
        gaps = {row.id for features in self.features_read.values() for row in view.missing(features, rows)}
        if self.needs.reads_video:
            gaps |= view.sources.absent.keys()
        return [row for row in rows if row.id not in gaps]

    def load_rows(self, view: CacheView, rows: Sequence[Row], extract: bool) -> dict[str, LoadedRow]:
        """Of rows outside training. With `extract`, an entry that turns out to be damaged is made again."""
        inputs = Inputs(view, rows, self.needs, extract, str(self.device))
        loaded = RowLoader(type(self.head), self.settings, inputs, self.features_read, self.guide).load()
        widths_of([each.example for each in loaded.values()], self.description.widths)
        return loaded

    def examples(
        self,
        rows: Sequence[Row],
        loaded: Mapping[str, LoadedRow],
        truths: Mapping[str, Any],
        units: Mapping[str, str],
    ) -> list[Example]:
        """The last three are by id. In prediction there are no truths and no units."""
        examples = []
        for row in rows:
            own = loaded[row.id]
            plain = replace(own.example, split=row.split or "", truth=truths.get(row.id), unit=units.get(row.id, ""))
            if row.split != "train":
                plain = replace(plain, extra_target=None)
            examples += self.task.examples(plain, own)
        self.task.warn(examples)
        self.head.check(examples)
        return examples

    def new_examples(self, view: CacheView, rows: Sequence[Row], extract: bool) -> list[Example]:
        """Of rows whose splits and targets do not matter."""
        rows = [replace(row, split=None) for row in rows]
        return self.examples(rows, self.load_rows(view, rows, extract), truths={}, units={})

    def outputs(self, examples: Sequence[Example]) -> list[Output]:
        flags = self.familiarity.unfamiliar(examples, self.task.answers_each_step) if examples else []
        return self._outputs_of(self.head, examples, flags)

    def baseline_outputs(self, examples: Sequence[Example], outputs: Sequence[Output]) -> list[Output]:
        """`outputs` are the head's, which know the unfamiliar footage."""
        return self._outputs_of(self.baseline, self._frameless(examples), [each.unfamiliar for each in outputs])

    def answer(self, video: Sequence[Example], outputs: Sequence[Output] | None = None) -> Answer:
        outputs = outputs or self.outputs(video)
        answer = self.task.answer(video, [each.prediction for each in outputs])
        if self.rule.threshold is not None and (steps := outputs[0].steps):
            for segment, (first, stop, label) in zip(answer["segments"], runs_of(outputs[0].prediction), strict=True):
                segment["probability"] = round(float(steps.probabilities[first:stop, label].mean()), 4)
        return answer | {"unfamiliar": any(each.is_unfamiliar for each in outputs)}

    def outcomes(self, view: CacheView, examples: Sequence[Example], outputs: Sequence[Output]) -> list[Outcome]:
        """Of the videos that are not in training."""
        places = [place for place, each in enumerate(examples) if each.split != "train"]
        held_out = [examples[place] for place in places]
        outputs = [outputs[place] for place in places]
        flags = [each.unfamiliar for each in outputs]
        linear = self.baseline_outputs(held_out, outputs)
        starts = self._outputs_of(self.head.start, self._frameless(held_out), flags) if self.head.start else []
        start_of = dict(zip((each.id for each in held_out), starts, strict=False))
        in_fold = {row.id for row in self.description.rows_of("test")}
        outcomes = []
        for (video, ours), (_, theirs) in zip(by_video(held_out, outputs), by_video(held_out, linear), strict=True):
            first = video[0]
            source = view.sources.known.get(video[0].id)
            outcome = Outcome(
                id=first.id,
                split=first.split,
                truth=self.task.shown_truth(video),
                answer=self.answer(video, ours),
                statistics=self.task.statistics(video, [each.prediction for each in ours]),
                baseline_answer=self.answer(video, theirs),
                baseline_statistics=self.task.statistics(video, [each.prediction for each in theirs]),
                group=first.group,
                category=first.category,
                content=source.key if source else None,
                unit=first.unit,
                fold=self.description.fold if first.id in in_fold else None,
            )
            if isinstance(self.task, SegmentsTask) and ours[0].steps:
                outcome = replace(outcome, sweep=ours[0].steps.sweep(self.task.true_events(first), self.rule))
            if start := start_of.get(first.id):
                statistics = self.task.statistics(video, [start.prediction])
                outcome = replace(outcome, start_answer=self.answer(video, [start]), start_statistics=statistics)
            outcomes.append(outcome)
        return outcomes

    @torch.no_grad()
    def embed(self, arrays: Arrays) -> Arrays:
        """As another run's guide: from an entry of its own backbone, a vector for each row."""
        times = arrays["times"]
        held = self.head.hold(self.settings, {"backbone": arrays})
        batch = {name: torch.from_numpy(array)[None] for name, array in arrays.items() if name != "times"}
        batch |= collate([Example("", "", None, np.zeros(len(times), int), held)])
        with working_on(self.device):
            features = self.head.embed({name: tensor.to(self.device) for name, tensor in batch.items()})  # type: ignore[operator]
        return {"features": features.cpu().numpy(), "times": times}

    def _frameless(self, examples: Sequence[Example]) -> Sequence[Example]:
        """For the closed-form heads, which need no frames drawn."""
        return [replace(each, stream=None) for each in examples] if self.needs.draw else examples

    def _outputs_of(self, head: Head, examples: Sequence[Example], flags: Sequence[np.ndarray]) -> list[Output]:
        """`flags` mark each example's unfamiliar footage."""
        rule = self.rule if head is self.head else self.baseline_rule
        predictions = predict(head, examples, self.device, method="blendable")
        outputs = []
        for example, prediction, own in zip(examples, predictions, flags, strict=True):
            steps = None
            if isinstance(self.task, SegmentsTask):
                steps = self.task.steps(example, prediction)
                steps.probabilities[own] = np.eye(len(steps.names))[self.task.blank]
                prediction = steps.classes(rule)
            outputs.append(Output(self.task.withheld(prediction, own), own, steps))
        return outputs
