"""Counts the dead units of a network."""

import numpy as np
import torch

from rlrun.networks.network import Network
from rlrun.replay.buffer import Replay

SAMPLE_SIZE = 256
_FEWEST_INPUTS = 8  # With fewer distinct ones, many a sound unit is off for all of them.
_LEAST_CHANGE = 1e-5  # as a share of a unit's size; rounding changes less


@torch.no_grad()
def dead_share(network: Network, replay: Replay) -> float | None:
    """Gives the share of the torso's outputs that are the same for all of a sample of stored inputs.

    That holds for a ReLU that is always off and a tanh that is saturated, whatever layers lead up to it.
    """
    batch = replay.empty_batch()
    inputs, alive = [], []
    for number in range(-(-SAMPLE_SIZE // len(batch.obs))):
        inputs.append(replay.sample_states(number, batch).obs.copy())
        alive.append(np.ones(batch.obs.shape[:2], bool) if batch.alive is None else batch.alive.copy())
    obs = np.concatenate(inputs)[:SAMPLE_SIZE]
    acted = np.concatenate(alive)[:SAMPLE_SIZE]
    shares = []
    for index, member in enumerate(members := network.q_networks):
        rows = obs[:, index :: len(members)][acted[:, index :: len(members)]]
        if len({row.tobytes() for row in rows}) >= _FEWEST_INPUTS:
            features = member.torso.forward(torch.from_numpy(rows).to(network.device)).cpu().numpy()
            shares.append(np.mean(np.ptp(features, axis=0) <= _LEAST_CHANGE * np.abs(features).max(axis=0)))
    return float(np.mean(shares)) if shares else None
