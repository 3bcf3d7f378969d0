"""The Q-network: an MLP from an encoded observation to a value for each action."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rlrun.config.schema import NetworkConfig
from rlrun.records import Array
from rlrun.spaces import TaskSpec

LAYER_NORM_EPS = 1e-5


class Dense(nn.Module):
    """`weight` is `[inputs, outputs]`, so that a one-hot input selects a contiguous row."""

    def __init__(self, inputs: int, outputs: int, normalized: bool, generator: torch.Generator) -> None:
        super().__init__()
        bound = inputs**-0.5
        self.weight = nn.Parameter(torch.empty(inputs, outputs).uniform_(-bound, bound, generator=generator))
        self.bias = nn.Parameter(torch.empty(outputs).uniform_(-bound, bound, generator=generator))
        self.norm = nn.LayerNorm(outputs, eps=LAYER_NORM_EPS) if normalized else None

    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.is_floating_point():
            outputs = torch.addmm(self.bias, inputs, self.weight)
        else:
            outputs = functional.embedding(inputs[:, 0], self.weight) + self.bias
        return outputs if self.norm is None else self.norm.forward(outputs)


class QNetwork(nn.Module):
    """Takes `[rows, width]` as `ObservationSpec` encodes it. A dueling network's last output is the state's value."""

    input_shift: Tensor
    input_scale: Tensor

    def __init__(self, config: NetworkConfig, task: TaskSpec, seed: int = 0) -> None:
        super().__init__()
        self.config, self.task = config, task
        generator = torch.Generator().manual_seed(seed)
        widths = [task.observation.inputs, *config.hidden]
        hidden = [Dense(inputs, outputs, config.layer_norm, generator) for inputs, outputs in pairwise(widths)]
        head = Dense(widths[-1], task.action.count + config.dueling, False, generator)
        head.bias.data[-1 if config.dueling else 0 :] += config.initial_q
        self.layers = nn.ModuleList([*hidden, head])
        self._hidden, self._head = tuple(hidden), (head,)

        parts = task.observation.parts if task.observation.kind != "index" else ()
        scale = [1 / 255 if part.is_frame else 1.0 for part in parts for _ in range(part.width)]
        self.register_buffer("input_scale", torch.tensor(scale, dtype=torch.float32))
        self.register_buffer("input_shift", torch.zeros(len(scale)))
        self._scales_inputs = bool(parts) and (config.standardize or any(part.is_frame for part in parts))

    def forward(self, obs: Tensor) -> Tensor:
        values = (obs - self.input_shift) * self.input_scale if self._scales_inputs else obs
        for layer in self._hidden:
            values = layer.forward(values).relu_()
        values = self._head[0].forward(values)
        return dueling_q(values[:, -1:], values[:, :-1]) if self.config.dueling else values

    def q_values(self, obs: Array) -> Array:
        with torch.no_grad():
            return self.forward(torch.from_numpy(obs).to(self.input_scale.device)).cpu().numpy()

    def standardize_to(self, obs: Array) -> None:
        """Give the Box inputs that vary in `obs` a mean of 0 and a deviation of 1. Choices, flags and frames stay."""
        parts = self.task.observation.parts
        is_measure = [part.is_measure for part in parts]
        deviation = obs.std(axis=0, dtype=np.float64)
        is_flag = ((obs == 0) | (obs == 1)).all(axis=0)
        fitted = np.flatnonzero(np.repeat(is_measure, [part.width for part in parts]) & ~is_flag & (deviation > 1e-8))
        self.input_shift[fitted] = self.input_shift.new_tensor(obs.mean(axis=0, dtype=np.float64)[fitted])
        self.input_scale[fitted] = self.input_scale.new_tensor(1 / deviation[fitted])

    def arrays(self) -> dict[str, Array]:
        return {name: tensor.cpu().numpy().copy() for name, tensor in self.state_dict().items()}

    def load_arrays(self, arrays: dict[str, Array]) -> None:
        self.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})


def dueling_q(value: Tensor, advantages: Tensor) -> Tensor:
    """Wang et al., 2016. Advantages are centred over all actions, legal or not."""
    return value + advantages - advantages.mean(dim=-1, keepdim=True)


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
