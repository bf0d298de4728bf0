"""python -m benchmarks [NAME ...], from the repository's root, on an otherwise idle machine."""

import pkgutil
import subprocess
import sys
import tempfile
from pathlib import Path

SHARED = Path(__file__).resolve().parents[2] / "shared"
SPEED = {  # `speed` stands for these. Each is imported only when it is run, since some machines lack PyAV.
    "i3d": "extraction:i3d",
    "networks": "extraction:networks",
    "together": "extraction:together",
    "heads": "training:heads",
    "cache": "storage:entries",
}
BENCHMARKS = SPEED | {
    "device": "device:check",
    "memory": "extraction:memory",
    "recall": "detection:recall",
    "epoch": "labels:epoch",
    "training-memory": "labels:training_memory",
    "labels": "labels:accuracy",
    "judged": "judged:every_head",
    "skating-folds": "judged:skating_folds",
    "events": "matches:events",
    "search": "finding:search_by_words",
    "search-speed": "finding:search_speed",
    "review": "finding:flipped_labels",
    "label-next": "finding:labelling",
    "backbones": "backbones:backbones",
    "steps": "steps:steps",
    "growth": "steps:growth",
    "coverage": "coverage:coverage",
    "whole-runs": "whole_runs:whole_runs",
    "copies": "copies:copies",
    "teams": "teams:teams",
    "variants": "teams:variants",
    "tracking": "tracking:tracking",
    "group": "scale:group",
    "instructions": "whole_commands:instructions",
    "sharing": "whole_commands:sharing",
    "many-videos": "whole_commands:many_videos",
    "first-answer": "whole_commands:first_answer",
    "workflow": "workflow:workflow",
    "released": "released:released",
    "kills": "faults:kills",
    "scale": "scale:scale",
    "startup": "commands:startup",
    "rerun": "commands:rerun",
}


def main(names: list[str]) -> None:
    names = [each for name in names for each in (SPEED if name == "speed" else [name])]
    if not SHARED.is_dir() or not set(names) <= set(BENCHMARKS):
        sys.exit(f"The benchmarks need the reference data in {SHARED}. Their names: speed, {', '.join(BENCHMARKS)}.")
    if len(names) > 1:  # a process for each, so that none inherits another's warm state
        for name in names:
            subprocess.run([sys.executable, "-m", "benchmarks", name], check=True)
        return
    with tempfile.TemporaryDirectory() as folder:
        for line in pkgutil.resolve_name(f"benchmarks.{BENCHMARKS[names[0]]}")(SHARED, Path(folder)):
            print(line, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or list(BENCHMARKS))
