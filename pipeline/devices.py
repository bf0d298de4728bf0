"""Where networks run, and in which number format."""

import ctypes
import math
import platform
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext

import joblib
import numpy as np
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


def pick_devices(names: str | None) -> list[str | None]:
    """`all` is every GPU, or else the best device. One that is named twice gets two workers."""
    if names and names.lower() == "all":
        return [f"cuda:{index}" for index in range(torch.cuda.device_count())] or [None]
    return [str(pick_device(name.strip())) for name in names.split(",")] if names else [None]


def pick_dtype(device: torch.device, precision: str) -> torch.dtype:
    """For `fast`, a 16-bit format where the hardware multiplies one natively; float32 everywhere else."""
    if (
        precision == "fast"
        and device.type == "cuda"
        and (generation := torch.cuda.get_device_capability(device)[0]) >= 7
    ):
        return torch.bfloat16 if generation >= 8 else torch.float16
    if precision == "fast" and device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return torch.bfloat16 if torch.ops.mkldnn._is_mkldnn_bf16_supported() else torch.float32
    return torch.float32


def autocast(device: torch.device, dtype: torch.dtype) -> AbstractContextManager:
    return nullcontext() if dtype == torch.float32 else torch.autocast(device.type, dtype)


def batch_size_for(device: torch.device, usual: int) -> int:
    """`usual` suits a GPU with 16 GB free. On a CPU, more than one row only overflows the caches."""
    if device.type != "cuda":
        return 1 if device.type == "cpu" else usual
    return max(1, int(usual * 2 ** min(2, math.floor(math.log2(torch.cuda.mem_get_info(device)[0] / 15e9)))))


def stacked(rows: Sequence[Sequence[np.ndarray]], device: torch.device) -> np.ndarray:
    """Rows of frames as one array. For CUDA it lies in pinned memory, from which the GPU fetches it by itself."""
    shape = (len(rows), len(rows[0]), *rows[0][0].shape)
    array = torch.empty(shape, dtype=getattr(torch, rows[0][0].dtype.name), pin_memory=device.type == "cuda").numpy()
    np.stack([frame for row in rows for frame in row], out=array.reshape(-1, *shape[2:]))
    return array


def to_device(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """On CUDA the copy has a stream of its own, so that it runs while the other lane's batch is computed."""
    if device.type != "cuda":
        return torch.from_numpy(array).to(device)
    with torch.cuda.stream(torch.cuda.Stream(device)):
        tensor = torch.from_numpy(array).to(device)  # returns when the copy is done
    tensor.record_stream(torch.cuda.current_stream(device))
    return tensor


def usable_cores() -> int:
    """Within the process's affinity, its container's quota and OMP_NUM_THREADS."""
    return int(min(joblib.cpu_count(), torch.get_num_threads()))


def lane_count(device: torch.device) -> int:
    return min(usable_cores(), MAX_CPU_LANES) if device.type == "cpu" else 2 if device.type == "cuda" else 1


@contextmanager
def inference_lanes(device: torch.device) -> Iterator[ThreadPoolExecutor]:
    """Threads that each run whole batches.

    On a CPU, cores that take one clip each never wait for one another, or for a core that is busy decoding.
    Splitting every operation over all cores does. On a GPU, one lane copies its batch in while the other computes.
    """
    keep_freed_memory()
    lanes, threads, tf32 = lane_count(device), torch.get_num_threads(), torch.backends.cudnn.allow_tf32
    pool = ThreadPoolExecutor(lanes, initializer=_start_lane, initargs=(max(1, usable_cores() // lanes),))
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
