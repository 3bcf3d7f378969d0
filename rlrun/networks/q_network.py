"""The Q-network: a torso for each image, then an MLP, then a value or quantiles for each action."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from rlrun.config.schema import NetworkConfig
from rlrun.networks.dense import Dense
from rlrun.networks.inputs import as_floats, fit_scaling, stored_values
from rlrun.networks.network import Network
from rlrun.networks.torso import Torso
from rlrun.records import Array
from rlrun.spaces.task import TaskSpec


class QNetwork(Network):
    """One agent's network, or the one that a team shares. A dueling head ends in the state's value."""

    input_shift: Tensor
    input_scale: Tensor

    def __init__(self, config: NetworkConfig, task: TaskSpec, seed: int = 0) -> None:
        super().__init__(config, task)
        generator, observation, stack = torch.Generator().manual_seed(seed), task.observation, config.frame_stack
        self._kind, self._atoms = observation.kind, config.head.atoms
        self._vector_width = sum(part.width for part in observation.vector_parts)
        self.register_buffer("input_scale", torch.ones(stack * self._vector_width + self.layout.flags))
        self.register_buffer("input_shift", torch.zeros_like(self.input_scale))

        self._torsos = [Torso(part, stack, config.channels, generator) for part in observation.parts if part.is_frame]
        self.torsos = nn.ModuleList(self._torsos)
        flat = observation.inputs if self._kind == "index" else self._vector_width
        widths = [stack * flat + self.layout.flags + sum(torso.outputs for torso in self._torsos), *config.hidden]
        widths.append((task.action.count + config.dueling) * self._atoms)
        self._layers = [
            Dense(
                *pair,
                generator,
                normalized=config.layer_norm and position < len(config.hidden),
                noisy=config.noisy,
                transposed=bool(self._torsos) and position == 0,
            )
            for position, pair in enumerate(pairwise(widths))
        ]
        self._layers[-1].bias.data[-self._atoms if config.dueling else 0 :] += config.initial_q
        self.layers = nn.ModuleList(self._layers)
        self.noise_width = sum(layer.noise_width for layer in self._layers)

    def atoms(self, obs: Tensor, noise: Tensor | None = None) -> Tensor:
        return self.atoms_from(self._features(obs), noise)

    def atoms_from(self, features: Tensor, noise: Tensor | None = None) -> Tensor:
        values, layers = features, self._layers
        widths = [layer.noise_width for layer in layers]
        noises = [None] * len(layers) if noise is None else noise.split_with_sizes(widths, 1)
        for layer, layers_noise in zip(layers, noises, strict=True):
            values = layer.forward(values, layers_noise)
            if layer is not layers[-1]:
                values = values.relu_()
        return self.head_atoms(values)

    def head_atoms(self, outputs: Tensor) -> Tensor:
        values: Tensor = outputs.unflatten(1, (-1, self._atoms))
        return dueling_q(values[:, -1:], values[:, :-1]) if self.config.dueling else values

    def of_agent(self, agent: int) -> "QNetwork":
        return self

    def _features(self, obs: Tensor) -> Tensor:
        if self._kind == "vector":
            return self._scaled(obs)
        if self._kind == "index" and obs.shape[1] == 1 and not self.config.noisy:
            return obs
        stacked = obs.shape[1] - self.layout.flags
        if self._kind == "index":
            states = torch.arange(self.task.observation.inputs, device=obs.device)
            return torch.cat(((obs[:, :stacked, None] == states).flatten(1), obs[:, stacked:]), dim=1).float()
        stacks, observation = obs[:, :stacked].unflatten(1, (self.layout.stack, -1)), self.task.observation
        images = [stored_values(stacks[..., span], part) for part, span in observation.spans() if part.is_frame]
        vectors = [as_floats(stacks[..., : 4 * self._vector_width]).flatten(1)] if self._vector_width else []
        return self.features_of(images, vectors + ([obs[:, stacked:].float()] if self.layout.flags else []))

    def features_of(self, images: list[Tensor], vectors: list[Tensor]) -> Tensor:
        """`images` are `[rows, stack, pixels]`. Joined, `vectors` are all else that the network takes."""
        features = [torso.forward(image) for torso, image in zip(self._torsos, images, strict=True)]
        if vectors:
            features.append(self._scaled(torch.cat(vectors, dim=1)))
        return features[0] if len(features) == 1 else torch.cat(features, dim=1)

    def _scaled(self, vectors: Tensor) -> Tensor:
        return (vectors - self.input_shift) * self.input_scale if self.config.standardize else vectors

    def standardize_inputs(self, obs: Array, alive: Array) -> None:
        parts, rows = self.task.observation.vector_parts, obs[alive]
        vectors = np.ascontiguousarray(rows[:, : 4 * self._vector_width // rows.itemsize]).view(np.float32)
        is_measure = np.repeat([part.is_measure for part in parts], [part.width for part in parts])
        for buffer, values in zip((self.input_shift, self.input_scale), fit_scaling(vectors, is_measure), strict=True):
            buffer[: self.layout.stack * self._vector_width] = torch.from_numpy(np.tile(values, self.layout.stack))


def dueling_q(value: Tensor, advantages: Tensor) -> Tensor:
    """Wang et al., 2016. Advantages are centred over all actions, legal or not."""
    return value + advantages - advantages.mean(dim=1, keepdim=True)
