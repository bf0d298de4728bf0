"""Which of this machine's GPUs torch can use; and if it can use none, why, and what mends that."""

import platform
import re
import shutil
import subprocess
import warnings
from dataclasses import dataclass
from typing import NamedTuple

import torch

Capability = tuple[int, int]  # NVIDIA's "compute capability", which numbers a card's generation
DRIVER_QUERY_SECONDS = 10


class Build(NamedTuple):
    """One of the CUDA builds that PyTorch publishes."""

    tag: str
    least_driver: int
    oldest_card: Capability
    newest_card: Capability

    @property
    def command(self) -> str:
        return (
            f"pip install --force-reinstall torch torchvision --index-url https://download.pytorch.org/whl/{self.tag}"
        )


CUDA_13 = Build("cu130", 580, (7, 5), (99, 9))
CUDA_12 = Build("cu126", 525, (5, 0), (9, 0))  # for older cards and drivers


class Card(NamedTuple):
    name: str
    driver: int | None  # major version
    capability: Capability | None


UNKNOWN_CARD = Card("the NVIDIA card", None, None)


@dataclass(frozen=True)
class Gpus:
    usable: list[str]  # as devices are named, the default first
    problem: str | None = None  # why a GPU that is here cannot be used, with the remedy


def find_gpus() -> Gpus:
    with warnings.catch_warnings(record=True) as warned:  # torch tells of a driver that is too old only by a warning
        warnings.simplefilter("always")
        present = torch.cuda.device_count() if torch.cuda.is_available() else 0
        capabilities = [torch.cuda.get_device_capability(index) for index in range(present)]
    if capabilities:
        return _those_with_kernels(capabilities)
    if torch.backends.mps.is_available():
        return Gpus(["mps"])
    if platform.system() == "Darwin" and torch.backends.mps.is_built():
        return Gpus([], "torch cannot reach this Mac's GPU. It needs macOS 14 or later, and no virtual machine.")
    return Gpus([], _why_no_cuda(str(warned[0].message) if warned else None))


def why_none_was_found() -> str:
    """For a user who asks for CUDA where there is no sign of a card."""
    if not torch.version.cuda:
        return f"torch {torch.__version__} was built without CUDA. For an NVIDIA card, run:\n  {CUDA_13.command}"
    return "No NVIDIA card with a driver was found; `nvidia-smi` should list one."


def _those_with_kernels(capabilities: list[Capability]) -> Gpus:
    usable = []
    problem = None
    for index, capability in enumerate(capabilities):
        if _has_kernels(capability):
            usable.append(f"cuda:{index}")
        else:
            card = Card(f"cuda:{index}", (_first_card() or UNKNOWN_CARD).driver, capability)
            generation = "{}.{}".format(*capability)
            cause = f"torch {torch.__version__} has no kernels for {card.name}, of compute capability {generation}."
            problem = f"{cause} {_remedy(card)}"
    return Gpus(usable, problem)


def _has_kernels(capability: Capability) -> bool:
    """Binary code (`sm_86`) runs on its own generation from that model on. PTX (`compute_86`) runs on all later."""
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    for kind, major, minor in built:
        if (int(major), int(minor)) <= capability and (kind == "compute" or int(major) == capability[0]):
            return True
    return not built  # as on AMD's cards


def _why_no_cuda(warning: str | None) -> str | None:
    """None if there is no sign of an NVIDIA card."""
    card = _first_card()
    if not card and not warning:
        return None
    card = card or UNKNOWN_CARD
    if not torch.version.cuda:
        return f"torch {torch.__version__} was built without CUDA, so it cannot use {card.name}. {_remedy(card)}"
    needed = CUDA_12 if torch.version.cuda.startswith("12.") else CUDA_13
    if card.driver and card.driver < needed.least_driver:
        cause = f"torch {torch.__version__} needs NVIDIA's driver {needed.least_driver}, and this is {card.driver}."
        return f"{cause} {_remedy(card)}"
    if warning:
        return f"torch says: {warning.splitlines()[0]}\nIf the driver is older than 580, run:\n  {CUDA_12.command}"
    return f"torch does not see {card.name}. Check CUDA_VISIBLE_DEVICES, and that this job or container was given it."


def _remedy(card: Card) -> str:
    capability = card.capability or CUDA_13.oldest_card
    for_card = [build for build in (CUDA_13, CUDA_12) if build.oldest_card <= capability <= build.newest_card]
    if not for_card:
        return "No current build of torch runs on so old a card."
    for build in for_card:
        if card.driver is None or card.driver >= build.least_driver:
            return f"In this environment, run:\n  {build.command}"
    return f"Update the driver to {for_card[-1].least_driver} or later, then run:\n  {for_card[-1].command}"


def _first_card() -> Card | None:
    """As NVIDIA's driver tells of it, whichever torch is installed."""
    for fields in ("name,driver_version,compute_cap", "name,driver_version"):  # drivers before 510 lack the third
        if answer := _ask_driver(fields):
            found = re.match(r"([^,]+), (\d+)[\d.]*(?:, (\d+)\.(\d+))?", answer)
            if not found:
                return UNKNOWN_CARD
            return Card(f"the {found[1]}", int(found[2]), (int(found[3]), int(found[4])) if found[3] else None)
    return None


def _ask_driver(fields: str) -> str | None:
    if not (program := shutil.which("nvidia-smi")):
        return None
    query = [program, f"--query-gpu={fields}", "--format=csv,noheader"]
    try:
        return subprocess.run(query, capture_output=True, text=True, timeout=DRIVER_QUERY_SECONDS, check=True).stdout
    except (OSError, subprocess.SubprocessError):  # as on a cluster's login node, which has the program and no card
        return None
