"""The device and the threads that a command computes on."""

from collections.abc import Iterator
from contextlib import contextmanager

import scipy.linalg  # noqa: F401  (loads the BLAS whose threads are limited below)
import torch
from threadpoolctl import threadpool_limits

from rlrun.config.schema import Config
from rlrun.errors import ConfigError


def choose_device(config: Config) -> torch.device:
    if config.device == "auto":
        return torch.device("cuda" if config.backend != "fused" and torch.cuda.is_available() else "cpu")
    if config.device != "cpu" and int(config.device.partition(":")[2] or 0) >= torch.cuda.device_count():
        found = f"torch {torch.__version__} finds {torch.cuda.device_count()} CUDA devices"
        raise ConfigError("device", f"there is no {config.device}: {found}; use `auto` or `cpu`")
    return torch.device(config.device)


def keep_freed_memory() -> None:
    """glibc keeps freed blocks up to the largest that it has seen freed, if that is under 32 MiB.

    Otherwise it hands a convolution's temporaries back, and each update faults them in again.
    """
    torch.empty(31 << 20, dtype=torch.uint8)


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        with threadpool_limits(count, "blas"):
            yield
    finally:
        torch.set_num_threads(before)
