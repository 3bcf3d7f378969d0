"""What a user's torso needs of a learner: training mode, random numbers that repeat, and copies of its buffers."""

from collections.abc import Callable

import torch
from torch import Tensor

from rlrun.errors import ConfigError
from rlrun.networks.network import Network
from rlrun.seeds import derive_key


def refuse_batch_norm(network: Network) -> None:
    """Refuses batch norm in the torso of an agent that learns from sequences."""
    for module in (module for torso in network.users_torsos for module in torso.module.modules()):
        if isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
            problem = "batch norm would mix padding and later steps into each step of a sequence"
            raise ConfigError("network.torso", f"{problem}; with memory or td_lambda, use LayerNorm or GroupNorm")


def refuse_moved_weights(network: Network, flat: Tensor) -> None:
    """Refuses a parameter that no longer views `flat`, which is all that the learner updates."""
    for torso in network.users_torsos:
        for name, parameter in torso.module.named_parameters():
            if name not in torso.frozen and parameter.untyped_storage().data_ptr() != flat.untyped_storage().data_ptr():
                problem = f"has moved `{name}` to new memory, where it would stop learning"
                remedy = (
                    "change it in place under torch.no_grad(), as with `copy_`, and assign nothing to it or its `data`"
                )
                raise ConfigError("network.torso", f"{type(torso.module).__name__} {problem}; {remedy}")


def users_buffers(network: Network) -> dict[str, Tensor]:
    """Gives the buffers that learning may change, such as batch norm's statistics. They stay in place."""
    torsos = enumerate(network.users_torsos)
    return {f"{index}.{name}": buffer for index, torso in torsos for name, buffer in torso.module.named_buffers()}


def move_buffers(own: dict[str, Tensor], towards: dict[str, Tensor], share: float = 1.0) -> None:
    """Moves each buffer of floats by `share` of the way, as a target sync does, and copies the others."""
    for buffer, goal in zip(own.values(), towards.values(), strict=True):
        is_averaged = share < 1 and buffer.is_floating_point()
        buffer.copy_(buffer.lerp(goal, share).where(buffer.isfinite(), goal) if is_averaged else goal)


def in_training_mode(network: Network, update: Callable[[], None], number: Callable[[], int]) -> Callable[[], None]:
    """Wraps an update so that users' torsos train in it. `number` seeds their dropout, outside any CUDA graph."""
    if not (torsos := network.users_torsos):
        return update
    device = network.device
    draws = any(torso.draws for torso in torsos)
    generator = torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator

    def run() -> None:
        if draws:
            state = generator.get_state()
            generator.manual_seed(derive_key(torsos[0].seed, "dropout", number()))
        for torso in torsos:
            torso.is_learning = True
        try:
            update()
        finally:
            for torso in torsos:
                torso.is_learning = False
            if draws:
                generator.set_state(state)

    return run
