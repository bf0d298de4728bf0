"""Where networks run, and in which number format."""

import ctypes
import functools
import logging
import math
import platform
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext

import joblib
import numpy as np
import psutil
import torch

from data_manifests import InputError
from pipeline.hardware.gpus import find_gpus, why_none_was_found

log = logging.getLogger("groupact")
# Only CUDA's own allocator raises torch.OutOfMemoryError. MPS, the CPU's and NVIDIA's libraries' errors say this.
OUT_OF_MEMORY = re.compile(
    r"out of memory|Invalid buffer size|larger than INT_MAX|DefaultCPUAllocator|_STATUS_ALLOC_FAILED"
)
MAX_CPU_THREADS = 8  # each holds one batch's activations
M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD = -1, -2, -3  # glibc's mallopt parameters


def pick_device(name: str | None) -> torch.device:
    """By default the best one here. A GPU that has to be passed over is explained."""
    if name and name.lower() == "cpu":
        return torch.device("cpu")
    gpus = find_gpus()
    if name is None:
        if gpus.problem:
            _warn_once(f"A GPU is not used. {gpus.problem}")
        name = gpus.usable[0] if gpus.usable else "cpu"
        return torch.device("cuda" if name == "cuda:0" else name)
    if name.lower() == "cuda" and "cuda:0" in gpus.usable:
        return torch.device("cuda")
    if name.lower() in gpus.usable:
        return torch.device(name.lower())
    message = f"--device {name} is not available here. Choose from: {', '.join(['cpu', *gpus.usable])}."
    if gpus.problem:
        message += f" {gpus.problem}"
    elif name.lower().startswith("cuda") and not gpus.usable:
        message += f" {why_none_was_found()}"
    raise InputError(message)


@functools.cache
def _warn_once(message: str) -> None:
    log.warning(message)


def pick_devices(names: str | None) -> list[str | None]:
    """`all` is every GPU, or else the best device. One that is named twice gets two workers."""
    if not names:
        return [None]
    if names.lower() != "all":
        return [str(pick_device(name.strip())) for name in names.split(",")]
    gpus = find_gpus()
    if gpus.problem:
        _warn_once(f"A GPU is not used. {gpus.problem}")
    return [*gpus.usable] or [None]


def pick_dtype(device: torch.device, precision: str) -> torch.dtype:
    """For `fast`, a 16-bit format where the hardware multiplies one natively; float32 everywhere else."""
    if precision != "fast":
        return torch.float32
    if device.type == "cuda" and (generation := torch.cuda.get_device_capability(device)[0]) >= 7:
        return torch.bfloat16 if generation >= 8 else torch.float16
    if device.type == "cpu" and _cpu_multiplies_bfloat16():
        return torch.bfloat16
    return torch.float32


def _cpu_multiplies_bfloat16() -> bool:
    try:  # the second is private, but only it knows of a limit that was set for oneDNN
        return bool(torch.cpu.get_capabilities().get("avx512_bf16")) and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    except (AttributeError, RuntimeError):
        return False


def autocast(device: torch.device, dtype: torch.dtype) -> AbstractContextManager:
    return nullcontext() if dtype == torch.float32 else torch.autocast(device.type, dtype)


def batch_size_for(device: torch.device, usual: int) -> int:
    """`usual` suits a GPU with 16 GB free. On a CPU, more than one row only overflows the caches."""
    if device.type == "cpu":
        return 1
    if device.type == "cuda":
        free = torch.cuda.mem_get_info(device)[0]
    else:  # a Mac's GPU may take a share of the memory that everything else uses too
        free = min(torch.mps.recommended_max_memory(), psutil.virtual_memory().available)
    doublings = math.floor(math.log2(max(free, 1) / 15e9))
    return max(1, int(usual * 2 ** min(2, doublings)))


def stacked(rows: Sequence[Sequence[np.ndarray]], device: torch.device) -> np.ndarray:
    """Rows of frames as one array. For CUDA it lies in pinned memory, from which the GPU fetches it by itself."""
    shape = (len(rows), len(rows[0]), *rows[0][0].shape)
    array = torch.empty(shape, dtype=getattr(torch, rows[0][0].dtype.name), pin_memory=device.type == "cuda").numpy()
    np.stack([frame for row in rows for frame in row], out=array.reshape(-1, *shape[2:]))
    return array


def to_device(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """On CUDA the copy has a stream of its own, so that it runs while the other thread's batch is computed."""
    if device.type != "cuda":
        return torch.from_numpy(array).to(device)
    with torch.cuda.stream(torch.cuda.Stream(device)):
        tensor = torch.from_numpy(array).to(device)  # returns when the copy is done
    tensor.record_stream(torch.cuda.current_stream(device))
    return tensor


def usable_cores() -> int:
    """Within the process's affinity, its container's quota and OMP_NUM_THREADS."""
    return int(min(joblib.cpu_count(), torch.get_num_threads()))


@contextmanager
def at_most_threads(most: int | None) -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(min(threads, most or threads))
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def inference_thread_count(device: torch.device) -> int:
    if device.type == "cpu":
        return min(usable_cores(), MAX_CPU_THREADS)
    return 2 if device.type == "cuda" else 1


@contextmanager
def inference_threads(device: torch.device) -> Iterator[ThreadPoolExecutor]:
    """Threads that each run whole batches.

    On a CPU, cores that take one clip each never wait for one another, or for a core that is busy decoding.
    Splitting every operation over all cores does. On a GPU, one thread copies its batch in while the other computes.
    """
    keep_freed_memory()
    workers = inference_thread_count(device)
    threads = torch.get_num_threads()
    tf32 = torch.backends.cudnn.allow_tf32
    pool = ThreadPoolExecutor(
        workers,
        initializer=_start_thread,
        initargs=(
            device,
            max(1, usable_cores() // workers),
        ),
    )
    torch.backends.cudnn.allow_tf32 = False  # `exact` means float32 on a GPU too
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)
        torch.backends.cudnn.allow_tf32 = tf32


@contextmanager
def working_on(device: torch.device) -> Iterator[None]:
    """Make it this thread's current GPU, and explain running out of its memory.

    Pinned memory, streams and optimisers use the current GPU, and would each open a context on GPU 0.
    """
    try:
        with torch.cuda.device(device) if device.type == "cuda" and device.index else nullcontext():
            yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise InputError(
            f"{device} ran out of memory, even one row or video at a time. "
            "Use a smaller --size, --window or --frames, or another --device."
        ) from None


def is_out_of_memory(error: RuntimeError) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or bool(OUT_OF_MEMORY.search(str(error)))


def _start_thread(device: torch.device, threads: int) -> None:
    if device.type == "cuda" and device.index:  # a new thread starts on GPU 0
        torch.cuda.set_device(device)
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
