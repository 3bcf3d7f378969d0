"""What the torch learner minimizes: the terms of `losses.py`, put together as the settings say."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rlrun.config.schema import AlgorithmConfig
from rlrun.learners import losses
from rlrun.learners.feeds import Inputs
from rlrun.networks.network import Network, mean_of


class Losses(NamedTuple):
    """An entry for each unit of each transition."""

    each: Tensor
    error: Tensor  # what priorities follow
    taken: Tensor  # the value of what was done
    valid: Tensor | None  # None where all are


Objective = Callable[[Any, Any, AlgorithmConfig, Any], Losses]
"""Takes the online network, the target network, the settings and a feed's inputs."""


def td_objective(network: Network, target_network: Network, algorithm: AlgorithmConfig, inputs: Inputs) -> Losses:
    with torch.no_grad():
        target = _target(network, target_network, algorithm, inputs)
    taken, valid = losses.atoms_of(network.atoms(inputs.obs, inputs.noise[0]), inputs.action), inputs.alive
    if network.mixer is not None:
        taken, valid = network.mixer(taken, inputs.alive, inputs.obs, inputs.state), None
    if network.config.head.type == "quantile":
        each = losses.quantile_loss(taken, target)
        return Losses(each, each, mean_of(taken), valid)
    taken, target = taken.squeeze(1), target.squeeze(1)
    return Losses(losses.td_loss(taken, target, algorithm.loss), taken.detach() - target, taken, valid)


def _target(network: Network, target_network: Network, algorithm: AlgorithmConfig, inputs: Inputs) -> Tensor:
    reward, (_, selecting_noise, target_noise) = inputs.reward, inputs.noise
    valuing = target_network.atoms(inputs.next_obs, target_noise)
    if algorithm.munchausen:
        alpha, tau, floor = algorithm.munchausen_alpha, algorithm.munchausen_tau, algorithm.munchausen_floor
        now = losses.log_policy(target_network.forward(inputs.obs, target_noise), inputs.legal, tau)
        reward = reward + losses.munchausen_bonus(now, inputs.action, alpha=alpha, tau=tau, floor=floor)
        next_value = losses.soft_value(valuing, losses.log_policy(mean_of(valuing), inputs.next_legal, tau), tau)
    else:
        selecting = network.forward(inputs.next_obs, selecting_noise) if algorithm.double else mean_of(valuing)
        next_value = losses.greedy_value(selecting, valuing, inputs.next_legal)
    if target_network.mixer is not None:
        next_value = target_network.mixer(next_value, inputs.next_alive, inputs.next_obs, inputs.next_state)
    return losses.td_target(reward, inputs.discount, next_value)
