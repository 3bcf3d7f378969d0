"""The network for logged episodes. It values (state, id) pairs by the id's bits, so an id need not have been seen."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from rlrun.config.schema import NetworkConfig
from rlrun.networks.dense import LAYER_NORM_EPS, Dense
from rlrun.networks.network import Network
from rlrun.records import Array
from rlrun.spaces.task import TaskSpec


class Lists(NamedTuple):
    """The legal lists of several states, end to end."""

    ids: Tensor  # int64, with the bits of the uint64
    owner: Tensor  # for each id, its state's row


class Scorer(Network):
    """A state is encoded once, by a layer as wide as the first hidden one, where each id's bits then join it.

    `score` is in units of `reward_scale`.
    """

    input_shift: Tensor
    input_scale: Tensor
    reward_scale: Tensor
    bit_masks: Tensor

    def __init__(self, config: NetworkConfig, task: TaskSpec, seed: int = 0) -> None:
        super().__init__(config, task)
        generator, width, first = torch.Generator().manual_seed(seed), task.observation.width, config.hidden[0]
        self.register_buffer("input_shift", torch.zeros(width))
        self.register_buffer("input_scale", torch.ones(width))
        self.register_buffer("reward_scale", torch.ones(1))
        masks = np.array([1 << bit for bit in task.id_bits], np.uint64).view(np.int64)
        self.register_buffer("bit_masks", torch.from_numpy(masks), persistent=False)
        self.from_state = Dense(width, first, generator)
        self.to_code = Dense(first, first, generator)
        self.from_id = Dense(len(masks), first, generator)
        self.norm = nn.LayerNorm(first, eps=LAYER_NORM_EPS) if config.layer_norm else nn.Identity()
        self._layers = [Dense(*pair, generator, normalized=config.layer_norm) for pair in pairwise(config.hidden)]
        self._layers.append(Dense(config.hidden[-1], 1, generator))
        self.layers = nn.ModuleList(self._layers)

    def encode(self, states: Tensor) -> Tensor:
        return self.to_code.forward(silu(self.from_state.forward((states - self.input_shift) * self.input_scale)))

    def score(self, codes: Tensor, ids: Tensor) -> Tensor:
        """A value for each row of `codes`, with the id in the same place."""
        bits = torch.where((ids.unsqueeze(1) & self.bit_masks) == 0, -1.0, 1.0)
        values: Tensor = self.norm(codes + self.from_id.forward(bits))
        for layer in self._layers:
            values = layer.forward(silu(values))
        return values.squeeze(1)

    def score_lists(self, codes: Tensor, lists: Lists) -> Tensor:
        return self.score(codes.index_select(0, lists.owner), lists.ids)

    def values(self, states: Tensor, ids: Tensor) -> Tensor:
        """`[rows, candidates]` like `ids`, in units of the shaped reward."""
        if self.task.pads_states:
            missing = len(self.input_shift) - states.shape[1]
            states = torch.cat((states, states.new_zeros((states.shape[0], missing))), dim=1)
        codes = self.encode(states).unsqueeze(1).expand(-1, ids.shape[1], -1)
        return self.score(codes.flatten(0, 1), ids.flatten()).view(ids.shape) * self.reward_scale

    def set_scaling(self, shift: Array, scale: Array, reward_scale: float) -> None:
        self.input_shift.copy_(torch.from_numpy(shift))
        self.input_scale.copy_(torch.from_numpy(scale))
        self.reward_scale.fill_(reward_scale)
        self._layers[-1].bias.data += self.config.initial_q / reward_scale


class ScorerAsPlayer(Network):
    """A scorer in an environment: the state is the observation with its choices one-hot, and an id is an index."""

    def __init__(self, scorer: Scorer, task: TaskSpec) -> None:
        super().__init__(scorer.config, task)
        self.scorer = scorer

    def atoms(self, obs: Tensor, noise: Tensor | None = None) -> Tensor:
        if self.task.observation.kind == "index":
            obs = (obs == torch.arange(self.task.observation.inputs, device=obs.device)).float()
        ids = torch.arange(self.task.action.count, device=obs.device).expand(len(obs), -1)
        return self.scorer.values(obs, ids).unsqueeze(2)
