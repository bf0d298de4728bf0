"""Where networks run, and in which number format."""

import ctypes
import platform
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import joblib
import torch

from data_manifests import InputError

MAX_CPU_LANES = 8  # each holds one batch's activations
M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD = -1, -2, -3  # glibc's mallopt parameters


def pick_device(name: str | None) -> torch.device:
    if name is None:
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    present = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    present += ["cuda"] * torch.cuda.is_available() + ["mps"] * torch.backends.mps.is_available()
    if name.lower() not in present:
        raise InputError(f"--device {name} is not available here. Choose from: {', '.join(present)}.")
    return torch.device(name.lower())


def pick_dtype(device: torch.device, precision: str) -> torch.dtype:
    """bfloat16 for `fast` where the hardware multiplies it natively; float32 everywhere else."""
    if precision == "fast" and device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0):
        return torch.bfloat16
    if precision == "fast" and device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return torch.bfloat16 if torch.ops.mkldnn._is_mkldnn_bf16_supported() else torch.float32
    return torch.float32


def usable_cores() -> int:
    """Within the process's affinity, its container's quota and OMP_NUM_THREADS."""
    return int(min(joblib.cpu_count(), torch.get_num_threads()))


def lane_count(device: torch.device) -> int:
    return min(usable_cores(), MAX_CPU_LANES) if device.type == "cpu" else 1


@contextmanager
def inference_lanes(device: torch.device) -> Iterator[ThreadPoolExecutor]:
    """Threads that each run whole batches.

    On a CPU, cores that take one clip each never wait for one another, or for a core that is busy decoding.
    Splitting every operation over all cores does.
    """
    keep_freed_memory()
    lanes, threads, tf32 = lane_count(device), torch.get_num_threads(), torch.backends.cudnn.allow_tf32
    pool = ThreadPoolExecutor(lanes, initializer=_start_lane, initargs=(usable_cores() // lanes,))
    torch.backends.cudnn.allow_tf32 = False  # `exact` means float32 on a GPU too
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)
        torch.backends.cudnn.allow_tf32 = tf32


@contextmanager
def memory_errors_explained(device: torch.device) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise InputError(
            f"{device} ran out of memory, even one row or video at a time. "
            "Use a smaller --size, --window or --frames, or another --device."
        ) from None


def _start_lane(threads: int) -> None:
    torch.get_num_threads()  # torch sets a thread's count on first use, which would undo the next line
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)


def keep_freed_memory() -> None:
    """glibc hands large blocks back to the kernel at once, and each layer would then fault its pages in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 1 << 30)
        mallopt(M_TRIM_THRESHOLD, 1 << 30)
        mallopt(M_TOP_PAD, 1 << 26)
