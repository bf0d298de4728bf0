"""MMDetection needs an old compiled mmcv, so it runs as `worker.py` in an environment of its own."""

import json
import os
import subprocess
import tempfile
import threading
import weakref
from pathlib import Path
from typing import Any

import numpy as np

from data_manifests import InputError
from pipeline.mmdet_worker.worker import receive, send

ENVIRONMENT = Path(__file__).with_name("environment.yml")


class Process:
    """It ends when this object does, or the program."""

    def __init__(self, python: str | None, config: str) -> None:
        if not (python := python or os.environ.get("GROUPACT_MMDET_PYTHON")):
            raise InputError(
                "mmdet runs in an environment of its own. Make it with\n"
                f"  micromamba create -p ./mmdet-env -f {ENVIRONMENT}\n"
                "and name its Python with --python ./mmdet-env/bin/python, or in GROUPACT_MMDET_PYTHON."
            )
        self._log, self._lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115
        words = [python, "-I", str(Path(__file__).with_name("worker.py")), config]
        try:
            self._process = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log)
        except OSError as error:
            raise InputError(f"--python {python} cannot be run: {error.strerror}.") from None
        weakref.finalize(self, _stop, self._process)

    def ask(self, request: str, **arrays: Any) -> dict[str, np.ndarray]:
        assert self._process.stdin and self._process.stdout
        with self._lock:
            try:
                send(self._process.stdin, {"request": request, **arrays})
                reply = receive(self._process.stdout)
            except (EOFError, OSError):
                self._process.wait()
                self._log.seek(0)
                last = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
                raise InputError(f"mmdet's process ended with status {self._process.returncode}: {last}") from None
        if "error" in reply:
            raise InputError(f"mmdet stopped with {reply['error']}.")
        return reply

    def description(self) -> dict[str, Any]:
        """The model and its test pipeline with all that they inherit, and mmdet's version."""
        return json.loads(str(self.ask("describe")["json"]))


def _stop(process: subprocess.Popen) -> None:
    process.kill()
    process.communicate()
