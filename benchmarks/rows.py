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
        ours = [self.python, self.command]
        times = [_time(each) if each else "" for each in ours]
        ratios = [_ratio(self.baseline_seconds / each) if each else "" for each in ours]
        baseline = f"{_time(self.baseline_seconds)}, {self.baseline}"
        memory = f"{self.megabytes:,.0f} MB" if self.megabytes else ""
        return f"| {' | '.join([self.work, *times, baseline, *ratios, self.share, memory])} |"


def _ratio(ratio: float) -> str:
    return f"{ratio:.2f}" if ratio < 2 else f"{ratio:.1f}"


def _time(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"
