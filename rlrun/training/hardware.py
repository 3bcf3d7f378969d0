"""The device, the learner and the threads that a run uses."""

from collections.abc import Iterator
from contextlib import contextmanager

import scipy.linalg  # noqa: F401  (loads the BLAS whose threads are limited below)
import torch
from threadpoolctl import threadpool_limits

from rlrun.config.schema import Config
from rlrun.errors import ConfigError
from rlrun.spaces import TaskSpec


def choose_device(config: Config) -> torch.device:
    if config.device == "auto":
        return torch.device("cuda" if config.backend != "fused" and torch.cuda.is_available() else "cpu")
    if config.device != "cpu" and int(config.device.partition(":")[2] or 0) >= torch.cuda.device_count():
        found = f"torch {torch.__version__} finds {torch.cuda.device_count()} CUDA devices"
        raise ConfigError("device", f"there is no {config.device}: {found}; use `auto` or `cpu`")
    return torch.device(config.device)


def takes_fused_path(config: Config, task: TaskSpec, device: torch.device) -> bool:
    has_frames = any(part.is_frame for part in task.observation.parts)
    if config.backend == "fused" and has_frames:
        raise ConfigError("backend", "the fused learner does not take frames; use `auto` or `torch`")
    return config.backend != "torch" and device.type == "cpu" and not has_frames


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        with threadpool_limits(count, "blas"):
            yield
    finally:
        torch.set_num_threads(before)
