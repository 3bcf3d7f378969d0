"""The device, the learner, the threads and the compiler that a run uses."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import scipy.linalg  # noqa: F401  (loads the BLAS whose threads are limited below)
import torch
from threadpoolctl import threadpool_limits

from rlrun.compiled import on_compiling
from rlrun.config.schema import Config
from rlrun.errors import ConfigError
from rlrun.learners.cuda_graph import Graphed
from rlrun.learners.feeds import Feed, StaticFeed
from rlrun.learners.fused.learner import FusedLearner, beyond_fused
from rlrun.learners.learner import Learner
from rlrun.learners.torch_learner import TorchLearner
from rlrun.networks.network import Network
from rlrun.networks.q_network import QNetwork
from rlrun.records import Listener, Notice
from rlrun.replay.buffer import Replay


def choose_device(config: Config) -> torch.device:
    if config.device == "auto":
        return torch.device("cuda" if config.backend != "fused" and torch.cuda.is_available() else "cpu")
    if config.device != "cpu" and int(config.device.partition(":")[2] or 0) >= torch.cuda.device_count():
        found = f"torch {torch.__version__} finds {torch.cuda.device_count()} CUDA devices"
        raise ConfigError("device", f"there is no {config.device}: {found}; use `auto` or `cpu`")
    return torch.device(config.device)


def build_learner(
    config: Config, network: Network, replay: Replay, device: torch.device, listener: Listener
) -> Learner:
    obstacle = beyond_fused(network, config.algorithm)
    if config.backend == "fused" and obstacle:
        raise ConfigError("backend", f"the fused learner does not take {obstacle}; use `auto` or `torch`")
    if device.type == "cuda":
        feed = StaticFeed(replay, device, config.replay.device == "auto", network.noise_width)
        return TorchLearner(network, config.algorithm, feed, partial(Graphed, device=device, listener=listener))
    if config.backend == "torch" or obstacle or not isinstance(network, QNetwork):
        _keep_freed_memory()
        return TorchLearner(network, config.algorithm, Feed(replay, network.noise_width))
    return FusedLearner(network, config.algorithm, replay)


def _keep_freed_memory() -> None:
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


@contextmanager
def announcing_compilation(listener: Listener) -> Iterator[None]:
    with on_compiling(lambda: listener(Notice("compiling the kernels; later runs load them from the cache"))):
        yield
