"""The tasks, by the manifest's column that each learns."""

from heads.tasks import Task
from heads.tasks.label import LabelTask
from heads.tasks.polygons import PolygonsTask
from heads.tasks.score import ScoreTask
from heads.tasks.segments import SegmentsTask

TASKS: dict[str, type[Task]] = {task.column: task for task in (ScoreTask, LabelTask, SegmentsTask, PolygonsTask)}
