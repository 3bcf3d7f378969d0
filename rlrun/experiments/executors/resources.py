"""The cores and GPUs that a trial needs, and the check of a cluster's address. None of this imports Ray."""

import os
import re
from collections.abc import Sequence

from rlrun.config.schema import Config
from rlrun.errors import ConfigError, UserError

GPU_SHARE = 0.25


def cores_for(config: Config) -> int:
    return config.threads + config.env.workers


def resources_for(config: Config, cluster_has_gpus: bool, gpu_share: float | None) -> dict[str, float]:
    is_left_open = config.device == "auto" and config.backend != "fused"
    uses_gpu = config.device.startswith("cuda") or (is_left_open and cluster_has_gpus)
    return {"CPU": cores_for(config), "GPU": (gpu_share or GPU_SHARE) if uses_gpu else 0}


def cluster_address(address: str, configs: Sequence[Config]) -> str:
    """Accepts only `auto` or HOST:PORT. Given anything else, such as `local`, Ray would start a cluster."""
    if address == "auto":
        address = os.environ.get("RAY_ADDRESS") or address
    if address != "auto" and not re.fullmatch(r"[^/\s]+:\d{1,5}", address):
        raise UserError(f"--ray: expected `auto` or the HOST:PORT that `ray start --head` printed, got {address!r}")
    if any(":" in config.device for config in configs):
        raise ConfigError("device", "on a cluster Ray chooses the GPU; use `cuda` or `auto`")
    return address
