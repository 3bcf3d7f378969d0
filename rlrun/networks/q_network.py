"""The Q-network: a torso for each image, then an MLP, then a value or quantiles for each action."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from rlrun.config.schema import NetworkConfig
from rlrun.networks.dense import Dense
from rlrun.networks.torso import Torso
from rlrun.records import Array
from rlrun.spaces import TaskSpec


class QNetwork(nn.Module):
    """Takes `[rows, stack * width]` as `ObservationSpec` encodes it. A dueling head ends in the state's value."""

    input_shift: Tensor
    input_scale: Tensor

    def __init__(self, config: NetworkConfig, task: TaskSpec, seed: int = 0) -> None:
        super().__init__()
        self.config, self.task = config, task
        generator, observation, stack = torch.Generator().manual_seed(seed), task.observation, config.frame_stack
        self._kind, self._atoms = observation.kind, config.head.atoms
        self._vector_width = sum(part.width for part in observation.vector_parts)
        self.register_buffer("input_scale", torch.ones(stack * self._vector_width))
        self.register_buffer("input_shift", torch.zeros(stack * self._vector_width))

        frames = [(part, span) for part, span in observation.spans() if part.is_frame]
        self._frames = [(Torso(part, stack, config.channels, generator), part, span) for part, span in frames]
        self.torsos = nn.ModuleList(torso for torso, _, _ in self._frames)
        flat = observation.inputs if self._kind == "index" else self._vector_width
        widths = [stack * flat + sum(torso.outputs for torso, _, _ in self._frames), *config.hidden]
        widths.append((task.action.count + config.dueling) * self._atoms)
        self._layers = [
            Dense(
                *pair,
                generator,
                normalized=config.layer_norm and position < len(config.hidden),
                noisy=config.noisy,
                transposed=bool(frames) and position == 0,
            )
            for position, pair in enumerate(pairwise(widths))
        ]
        self._layers[-1].bias.data[-self._atoms if config.dueling else 0 :] += config.initial_q
        self.layers = nn.ModuleList(self._layers)
        self.noise_width = sum(layer.noise_width for layer in self._layers)

    def forward(self, obs: Tensor, noise: Tensor | None = None) -> Tensor:
        """`[rows, actions]`. Without `noise`, `[rows or 1, noise_width]`, a noisy network takes its mean weights."""
        return mean_of(self.atoms(obs, noise))

    def atoms(self, obs: Tensor, noise: Tensor | None = None) -> Tensor:
        """`[rows, actions, atoms]`: each action's quantiles, or its one value."""
        values, layers = self._features(obs), self._layers
        widths = [layer.noise_width for layer in layers]
        noises = [None] * len(layers) if noise is None else noise.split_with_sizes(widths, 1)
        for layer, layers_noise in zip(layers, noises, strict=True):
            values = layer.forward(values, layers_noise)
            if layer is not layers[-1]:
                values = values.relu_()
        values = values.view(len(values), -1, self._atoms)
        return dueling_q(values[:, -1:], values[:, :-1]) if self.config.dueling else values

    def _features(self, obs: Tensor) -> Tensor:
        if self._kind == "vector":
            return self._scaled(obs)
        if self._kind == "index":
            if obs.shape[1] == 1 and not self.config.noisy:
                return obs
            states = torch.arange(self.task.observation.inputs, device=obs.device)
            return (obs.unsqueeze(2) == states).flatten(1).float()
        stacks = obs.view(len(obs), self.config.frame_stack, -1)
        features = [
            torso.forward(stacks[..., span] if part.stored_as == np.uint8 else _as_floats(stacks[..., span]))
            for torso, part, span in self._frames
        ]
        if self._vector_width:
            features.append(self._scaled(_as_floats(stacks[..., : 4 * self._vector_width]).flatten(1)))
        return features[0] if len(features) == 1 else torch.cat(features, dim=1)

    def _scaled(self, vectors: Tensor) -> Tensor:
        return (vectors - self.input_shift) * self.input_scale if self.config.standardize else vectors

    def q_values(self, obs: Array) -> Array:
        with torch.no_grad():
            return self.forward(torch.from_numpy(obs).to(self.input_scale.device)).cpu().numpy()

    def standardize_to(self, rows: Array) -> None:
        """Give the Box inputs that vary in these unstacked rows a mean of 0 and a deviation of 1, but for flags."""
        parts = self.task.observation.vector_parts
        vectors = np.ascontiguousarray(rows[:, : 4 * self._vector_width // rows.itemsize]).view(np.float32)
        mean, deviation = vectors.mean(axis=0, dtype=np.float64), vectors.std(axis=0, dtype=np.float64)
        is_measure = np.repeat([part.is_measure for part in parts], [part.width for part in parts])
        is_fitted = is_measure & ~((vectors == 0) | (vectors == 1)).all(axis=0) & (deviation > 1e-8)
        for buffer, values in (
            (self.input_shift, mean * is_fitted),
            (self.input_scale, 1 / np.where(is_fitted, deviation, 1)),
        ):
            buffer.copy_(torch.from_numpy(np.tile(values, self.config.frame_stack)))

    def arrays(self) -> dict[str, Array]:
        return {name: tensor.cpu().numpy().copy() for name, tensor in self.state_dict().items()}

    def load_arrays(self, arrays: dict[str, Array]) -> None:
        self.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})


def _as_floats(stored: Tensor) -> Tensor:
    return stored.clone(memory_format=torch.contiguous_format).view(torch.float32)


def mean_of(atoms: Tensor) -> Tensor:
    return atoms.squeeze(-1) if atoms.shape[-1] == 1 else atoms.mean(dim=-1)


def dueling_q(value: Tensor, advantages: Tensor) -> Tensor:
    """Wang et al., 2016. Advantages are centred over all actions, legal or not."""
    return value + advantages - advantages.mean(dim=1, keepdim=True)


def flatten_parameters(network: nn.Module) -> Tensor:
    """One buffer that all the network's parameters view from now on, in their own order."""
    flat = nn.utils.parameters_to_vector(network.parameters()).detach()
    nn.utils.vector_to_parameters(flat, network.parameters())
    return flat


def best_legal(q_values: Array, legal: Array | None) -> Array:
    """The first action of highest value along the last axis; a legal one even where values are not finite."""
    if legal is not None:
        q_values = np.where(legal, np.nan_to_num(q_values), -np.inf)
    return np.asarray(q_values.argmax(axis=-1))
