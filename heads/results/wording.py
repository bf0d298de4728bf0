"""Metrics as text."""

from heads.results.intervals import Metrics

TextTable = list[list[str]]  # the header comes first


def shown(metrics: Metrics, name: str, digits: int) -> str:
    """The metric, its spread over runs and its interval, as far as it has those."""
    if metrics.get(name) is None:
        return "undefined" if name in metrics else "-"
    spread = metrics.get(f"{name}_std")
    interval = metrics.get(f"{name}_ci")
    text = f"{metrics[name]:.{digits}f}" + ("" if spread is None else f" +/- {spread:.{digits}f}")
    return f"{text} [{interval[0]:.{digits}f}, {interval[1]:.{digits}f}]" if interval else text


def name_of_test(metrics: Metrics) -> str:
    """Held-out folds are kept under the key `test`, but are not the manifest's test split."""
    folds = metrics.get("test", {}).get("held_out_folds", 0)
    return {0: "test", 1: "held-out fold"}.get(folds, "held-out folds")


def is_clear(metrics: Metrics, name: str) -> bool:
    """Whether a difference's interval leaves out zero."""
    interval = metrics[f"{name}_ci"]
    return bool(interval) and not interval[0] <= 0 <= interval[1]
