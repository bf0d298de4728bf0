"""What a run trains and saves: a head, and the linear baseline beside it."""

from collections.abc import Mapping
from pathlib import Path

from torch import nn

from cache.store import FeatureSet
from data_manifests import InputError
from heads.configuration import Choices
from heads.data.partition import UsedRow
from heads.models import HEADS
from heads.models.base import Head, Training
from heads.runs import RunFolder
from heads.tasks import Task


class Model(nn.Module):
    def __init__(
        self,
        head_type: type[Head],
        settings: Training,
        task: Task,
        widths: Mapping[str, int],
        features: Mapping[str, FeatureSet],
    ) -> None:
        super().__init__()
        self.settings, self.task, self.features = settings, task, features
        widths, baseline_type = {**widths, **task.widths()}, HEADS[task.baseline]
        self.head = head_type.build(settings, widths, features["backbone"])
        self.baseline = baseline_type(baseline_type.settings_type(), widths)

    @classmethod
    def load(cls, run_path: Path) -> "Model":
        run = RunFolder(run_path)
        saved = run.settings()
        if "members" in saved:
            raise InputError(f"{run_path} holds several runs. Name one, such as {run_path / saved['members'][0]}.")
        choices = Choices(saved["network"], None, saved["options"])
        train = [UsedRow.from_json(row) for row in saved["rows"] if row["split"] == "train"]
        task = choices.head_type.task_type(train, choices.settings())
        features = {role: FeatureSet.from_json(each) for role, each in saved["features"].items()}
        model = cls(choices.head_type, choices.settings(), task, saved["widths"], features)
        run.load_weights(model)
        return model.eval()
