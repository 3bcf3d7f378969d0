"""The device and the threads that a command computes on."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from threadpoolctl import threadpool_limits

from rlrun.config.schema import Config
from rlrun.errors import ConfigError
from rlrun.learners.fused.blas import sgemm_address
from rlrun.learners.fused.products import vector_lanes
from rlrun.networks.network import Network
from rlrun.records import Listener, Notice

GPU_FROM = 32_000_000
"""The `update_size` from which `auto` takes the GPU. It is an estimate, which `benchmarks/gpu.py` can measure."""
FEWEST_ROWS = 32  # Adam's step costs about as much as this many rows.
CHOICE_PREFIX = "device: auto takes"

# A process holds about this much of a card for CUDA's context, its libraries and the activations.
_PROCESS_BYTES = 1 << 30
_SMALLEST_CARD_BYTES = 6 << 30


class DeviceChoice(NamedTuple):
    name: str
    notice: Notice | None = None


def choose_device(config: Config, network: Network, listener: Listener, earlier: str | None = None) -> torch.device:
    """Gives `plan_device`'s choice, if a kernel runs on it. `earlier` is a resumed run's kind of device so far."""
    name, notice = plan_device(config, network, earlier)
    if name != "cpu" and (fault := _fault_in_use(name)):
        name, notice = _without_card(config, fault)
    if notice:
        listener(notice)
    return torch.device(name)


def check_device(config: Config) -> None:
    """Refuses a `device` that names a card which is missing, or which torch is known not to run on."""
    if not config.device.startswith("cuda"):
        return
    if int(config.device.partition(":")[2] or 0) >= torch.cuda.device_count():
        found = f"torch {torch.__version__} finds {torch.cuda.device_count()} CUDA devices"
        raise ConfigError("device", f"there is no {config.device}: {found}; use `auto` or `cpu`")
    if fault := _known_fault(config.device):
        _without_card(config, fault)


def plan_device(config: Config, network: Network, earlier: str | None = None) -> DeviceChoice:
    """Chooses the device without taking any of a card's memory."""
    if config.device != "auto":
        check_device(config)
        return DeviceChoice(config.device)
    if config.backend == "fused" or not torch.cuda.device_count():
        return DeviceChoice("cpu")
    size = update_size(config, network)
    if earlier:
        name, reason = earlier, "this run has trained there so far"
    elif network.task.observation.kind == "frames":
        name, reason = "cuda", "the observations are images"
    elif size >= GPU_FROM:
        name, reason = "cuda", f"the network is large (weights times batch rows: {size:,})"
    else:
        name, reason = "cpu", "a network this small should be faster there"
    if fault := _known_fault("cuda"):
        return _without_card(config, fault, is_warning=name == "cuda")
    taken, other = ("CPU", "device=cuda takes the GPU") if name == "cpu" else ("GPU", "device=cpu takes the CPU")
    return DeviceChoice(name, Notice(f"{CHOICE_PREFIX} the {taken}, because {reason}; {other}"))


def update_size(config: Config, network: Network) -> int:
    """Gives the number of weights times the rows of a batch that pass through them at once."""
    rows = config.algorithm.batch_size * (network.task.agents if config.network.share else 1)
    if not config.network.carry_width:  # A GRU takes a sequence's steps one after the other.
        rows *= config.algorithm.sequence_length or 1
    return sum(parameter.numel() for parameter in network.parameters()) * max(rows, FEWEST_ROWS)


def runs_that_fit(device: str, network: Network, replay_bytes: int, most: int) -> int:
    """Estimates how many such runs, up to `most`, a card has the memory for."""
    # Training keeps about ten copies of the weights: networks, gradients, moments and a graph's temporaries.
    needed = _PROCESS_BYTES + replay_bytes + 10 * sum(parameter.nbytes for parameter in network.parameters())
    if needed * most <= _SMALLEST_CARD_BYTES:
        return most
    return min(most, max(1, int(torch.cuda.get_device_properties(device).total_memory) // needed))


def _without_card(config: Config, fault: str, is_warning: bool = True) -> DeviceChoice:
    """Gives the CPU under `auto`, and raises if the config names the card."""
    if config.device != "auto":
        raise ConfigError("device", f"{config.device} cannot be used: {fault}, or set device=cpu")
    return DeviceChoice("cpu", Notice(f"{CHOICE_PREFIX} the CPU, because {fault}, or set device=cpu", is_warning))


def _known_fault(device: str) -> str | None:
    """Says why torch cannot run on the card, if its driver or the card itself is too old."""
    torch_name = f"torch {torch.__version__}"
    with warnings.catch_warnings(action="ignore"):  # Torch warns of both faults at length.
        if not torch.cuda.is_available():
            problem = f"{torch_name} cannot start CUDA {torch.version.cuda} with the GPU's driver"
            return f"{problem}; update the driver, install a torch for an older CUDA"
        # These are names such as sm_75, sm_90a and compute_120. No kernel runs on a card older than its own name.
        built_for = [int(arch.split("_")[1].rstrip("af")) for arch in torch.cuda.get_arch_list() if "_" in arch]
        if not built_for:
            return None
        try:
            major, minor = torch.cuda.get_device_capability(device)
        except RuntimeError as error:
            return _failure(error)
    if 10 * major + minor >= min(built_for):
        return None
    problem = f"{torch_name} has no kernels for the GPU, whose compute capability is {major}.{minor}"
    return f"{problem} (they start at {min(built_for) / 10}); install a torch for an older CUDA"


def _fault_in_use(device: str) -> str | None:
    """Runs one kernel. That fails on a card that is too new for this torch, full, or held by another process."""
    try:
        torch.ones(1, device=device).add_(1).item()
    except RuntimeError as error:
        return _failure(error)
    return None


def _failure(error: RuntimeError) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"torch {torch.__version__} fails on the GPU ({first_line}); free the card, install a torch that supports it"


def keep_freed_memory() -> None:
    """Frees one block of just under 32 MiB, after which glibc keeps freed blocks up to that size.

    Otherwise it returns a convolution's temporaries to the system, and each update faults them in again.
    """
    torch.empty(31 << 20, dtype=torch.uint8)


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    if not vector_lanes():
        sgemm_address()  # This loads SciPy's BLAS, so that the limit reaches it.
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        with threadpool_limits(count, "blas"):
            yield
    finally:
        torch.set_num_threads(before)
