"""What a trial needs, such as cores and GPUs, and the check of a cluster's address. None of this imports Ray."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec

from rlrun.config.resolve import eval_env
from rlrun.config.schema import Config
from rlrun.errors import ConfigError, UserError, install_hint
from rlrun.system.cluster import checked_address
from rlrun.system.processes import usable_cores

GPU_SHARE = 0.25
TRIALS_ON_A_CARD = round(1 / GPU_SHARE)


def cores_for(config: Config) -> int:
    return config.threads + config.env.workers


def fitting_here(configs: Sequence[Config]) -> int:
    """Says how many such trials this machine can run at once, as far as their configs tell."""
    fitting = max(1, usable_cores() // max(cores_for(config) + _further_threads(config) for config in configs))
    return min(fitting, TRIALS_ON_A_CARD) if any(config.device.startswith("cuda") for config in configs) else fitting


def _further_threads(config: Config) -> int:
    """Counts the learner's thread of `train.overlap`, and Atari's emulator threads beyond the first."""
    emulators = config.env.num_envs if config.env.api == "atari" else 1
    if isinstance(given := config.env.kwargs.get("num_threads"), int) and 0 < given < emulators:
        emulators = given
    return config.train.overlap + emulators - 1


def require_a_figure(config: Config) -> None:
    if not (config.can_be_judged or config.is_estimated):
        kind = "of a turn-based game" if config.env.takes_turns else "with memory"
        raise ConfigError("eval", f"no estimate can rank trials {kind}; set eval.env or eval.scorer")


def require_free_ports(configs: Sequence[Config]) -> None:
    """Refuses a live game that each trial cannot start for itself."""
    for config in configs:
        judged_in = {"eval.env.port": eval_env(config)} if config.eval.env else {}
        for key, env in ({"env.port": config.env} | judged_in).items():
            if env.port is not None and (env.port or not env.command):
                raise ConfigError(key, "each trial starts a game of its own, so it needs a `command` and `port: 0`")


def check_options(counts: Mapping[str, int | None], ray: str | None, gpu_share: float | None) -> None:
    """`counts` maps flags to their values."""
    for flag, count in counts.items():
        if count is not None and count < 1:
            raise UserError(f"{flag} must be at least 1, got {count}")
    if gpu_share is not None and (ray is None or not 0.001 <= gpu_share <= 1):
        raise UserError("--gpu-share must be from 0.001 to 1, and needs --ray")
    if ray is not None and not find_spec("ray"):
        raise UserError(f"--ray: {install_hint('ray')}")


def resources_for(config: Config, cluster_has_gpus: bool, gpu_share: float | None) -> dict[str, float]:
    is_left_open = config.device == "auto" and config.backend != "fused"
    uses_gpu = config.device.startswith("cuda") or (is_left_open and cluster_has_gpus)
    return {"CPU": cores_for(config), "GPU": (gpu_share or GPU_SHARE) if uses_gpu else 0}


def cluster_address(address: str, configs: Sequence[Config]) -> str:
    address = checked_address(address, "--ray")
    if any(":" in config.device for config in configs):
        raise ConfigError("device", "on a cluster Ray chooses the GPU; use `cuda` or `auto`")
    if any(config.env.ray for config in configs):
        raise ConfigError("env.ray", "cannot apply with --ray, whose trials would fill the CPUs; set env.ray=null")
    return address
