"""One line of the speed table, in Markdown."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    work: str
    python: float  # seconds for each unit of the work
    command: float | None  # the same through the command line, from start to exit
    baseline: str
    baseline_seconds: float
    share: str = ""  # of the machine's rate, from Python
    megabytes: float | None = None  # the command's peak

    def __str__(self) -> str:
        ours = [each for each in (self.python, self.command) if each]
        ratios = "; ".join(
            f"{self.baseline_seconds / each:.{1 + (self.baseline_seconds < 2 * each)}f}" for each in ours
        )
        cells = [self.work, "; ".join(map(_time, ours)), f"{_time(self.baseline_seconds)}, {self.baseline}", ratios]
        return f"| {' | '.join([*cells, self.share, f'{self.megabytes:,.0f} MB' if self.megabytes else ''])} |"


def _time(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"
