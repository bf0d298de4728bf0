"""A run: its description, its folder, its results and its model."""

from heads.runs.run import Run

__all__ = ["Run"]
