"""What a run's metrics come to, in sentences."""

from heads.results.intervals import MIN_VIDEOS_FOR_INTERVAL, Metrics
from heads.results.wording import is_clear, shown
from heads.tasks import Task

FEW_TEST_VIDEOS = 30
FEW_GROUPS = 5
NO_TEST = "There is no test split, so nothing here measures the model on unseen videos."


def verdict_on(head: str, task: type[Task], metrics: Metrics) -> list[str]:
    """The first sentence is the main result."""
    if not (test := metrics.get("test")):
        return [NO_TEST]
    tested = "held-out" if "held_out_folds" in test else "test"
    if test["videos"] < MIN_VIDEOS_FOR_INTERVAL:
        too_few = f"There are too few {tested} videos to judge by: it takes at least {MIN_VIDEOS_FOR_INTERVAL}."
        if "events_found" not in test:
            return [too_few]
        return [*task.remarks(test), f"{too_few} The events' intervals say nothing of other recordings."]
    lines = [_main_result(head, task, test, tested), *task.remarks(test), *cautions(head, task, metrics)]
    if (added := f"{task.main_metric}_gain_of_network") in test:
        metric = task.metrics[task.main_metric]
        if test[added]:
            lines.append(f"Its network adds {shown(test, added, metric.digits)} to its start's {metric.title}.")
        else:
            lines.append(f"Its network adds nothing to its start's {metric.title}.")
    if test.get("unfamiliar"):
        lines.append(f"{test['unfamiliar']} of the {tested} videos looked unfamiliar, unlike any training video.")
    if test["groups"] == 1:
        lines.append(f"The {tested} videos are all of one group or file, so the intervals say nothing of others.")
    elif test["groups"] < FEW_GROUPS:
        lines.append(f"The {tested} videos are of only {test['groups']} groups or files, so the intervals are wide.")
    elif test["videos"] < FEW_TEST_VIDEOS:
        lines.append(f"With {test['videos']} {tested} videos, go by the intervals more than by the values.")
    return lines


def cautions(head: str, task: type[Task], metrics: Metrics) -> list[str]:
    """What whoever uses its answers must know."""
    if "test" not in metrics:
        return [NO_TEST]
    if metrics["test"]["videos"] >= MIN_VIDEOS_FOR_INTERVAL and (sign := task.sign_of_guessing(metrics["test"])):
        return [f"{sign} Do not rely on {head}."]
    return []


def _main_result(head: str, task: type[Task], test: Metrics, tested: str) -> str:
    metric = task.metrics[task.main_metric]
    gain = f"{task.main_metric}_gain"
    title = metric.title.removesuffix(" %")
    if head == task.baseline:
        return (
            f"{head} gets {title} {shown(test, task.main_metric, metric.digits)} on {test['videos']} {tested} videos."
        )
    difference = f"{title} difference {shown(test, gain, metric.digits)}"
    if test[gain] is None or test[gain] <= 0:
        return f"{head} does not beat the linear baseline: {difference}."
    if not is_clear(test, gain):
        return f"{head} does not clearly beat the linear baseline: {difference} is within noise."
    return f"{head} beats the linear baseline: {difference}."
