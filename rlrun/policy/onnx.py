"""A policy as an ONNX model of its Q-values. It takes observations as the environment gives them.

The model is traced from the torch modules, since it must hold convolutions and users' torsos too.
"""

import json
import logging
import warnings
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
import torch
from torch import Tensor, nn

from rlrun.actions.sets import candidate_values
from rlrun.errors import RunError
from rlrun.networks.network import Network
from rlrun.records import Array
from rlrun.spaces.images import LUMA, LUMA_SUM
from rlrun.spaces.inputs import NO_ACTION, is_flag_set
from rlrun.spaces.observations import Part
from rlrun.spaces.task import TaskSpec

OPSET = 18  # the first with bitwise operations


class Input(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int | str, ...]  # a name is an axis of any length
    below: int = 2  # the trial's values lie below this


class _Scoring(nn.Module):
    """Values a list of action ids for each state."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        width = "width" if network.task.pads_states else network.task.observation.width
        self.inputs = [
            Input("state", "float32", ("batch", *_stack_axis(network), width)),
            Input("actions", "uint64", ("batch", "candidates"), 2**63),
            *_memory_inputs(network),
        ]

    def forward(self, given: list[Tensor]) -> tuple[Tensor, ...]:
        return _outputs(*candidate_values(self.network, given[0], given[1].long(), *given[2:]))


class _Observing(nn.Module):
    """Values a fixed set of actions, with an input for each part of the observation."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self._task = task = network.task
        self._layout = network.layout
        stack = _stack_axis(network)
        self.members: Any = nn.ModuleList(network.q_networks)
        self.inputs = [
            Input(".".join(map(str, ("obs", *part.path))), _dtype_of(part), ("batch", *stack, *part.given_shape))
            for part in task.observation.parts
        ]
        if len(task.members) > 1:
            self.inputs.append(Input("agent", "int64", ("batch",)))
        if network.layout.last_action_width:
            self.inputs.append(Input("last_action", "int64", ("batch",)))
        self.inputs += _memory_inputs(network)

    def forward(self, given: list[Tensor]) -> tuple[Tensor, ...]:
        given, carry = (given[:-1], given[-1]) if self.inputs[-1].name == "memory" else (given, None)
        task = self._task
        layout = self._layout
        parts = task.observation.parts
        stacks = [values.reshape(given[0].shape[0], layout.stack, -1) for values in given[: len(parts)]]
        images = [_shrunk(part, values) for part, values in zip(parts, stacks, strict=True) if part.is_frame]
        vectors = [_encoded(part, values) for part, values in zip(parts, stacks, strict=True) if not part.is_frame]
        vectors = [torch.cat(vectors, dim=2).flatten(1)] if vectors else []
        agent: Any = given[len(parts)].unsqueeze(1) if len(task.members) > 1 else 0
        if layout.flag_width:
            last_action = given[-1].unsqueeze(1) if layout.last_action_width else NO_ACTION
            vectors.append(is_flag_set(layout, torch.arange(layout.flag_width), agent, last_action).float())

        def outputs_of(member: Any) -> tuple[Tensor, ...]:
            features, next_carry = member.core(member.torso.hidden(member.torso.encode(images, vectors)), carry)
            return _outputs(member.head.q_of(member.head(features)), next_carry)

        outputs = outputs_of(self.members[0])
        if len(task.members) == 1:
            return outputs
        for index in range(1, len(self.members)):
            pairs = zip(outputs_of(self.members[index]), outputs, strict=True)
            outputs = tuple(torch.where(agent == index, own, other) for own, other in pairs)
        counts = torch.tensor([member.action.count for member in task.members])
        return outputs[0].masked_fill(torch.arange(task.action.count) >= counts[agent], -torch.inf), *outputs[1:]


def _stack_axis(network: Network) -> tuple[int, ...]:
    return (network.layout.stack,) if network.layout.stack > 1 else ()


def _memory_inputs(network: Network) -> list[Input]:
    return [Input("memory", "float32", ("batch", size))] if (size := network.config.carry_width) else []


def _outputs(values: Tensor, carry: Tensor | None) -> tuple[Tensor, ...]:
    return (values,) if carry is None else (values, carry)


def _dtype_of(part: Part) -> str:
    is_grid_of_bytes = part.codes and part.dtype == "uint8" and len(part.shape) > 1
    return "int64" if part.sizes else "uint8" if is_grid_of_bytes else part.stored_as.name


def _one_hot(values: Tensor, start: int, size: int) -> Tensor:
    """A value out of range gives all zeros."""
    return (values.unsqueeze(-1) == torch.arange(start, start + size)).float()


def _shrunk(part: Part, stacks: Tensor) -> Tensor:
    """Is `Shrinking.apply` for `[rows, stack, pixels]`. Products with matrices of 0 and 1 sum the blocks."""
    if not (shrinking := part.shrinking):
        return stacks

    def divided(sums: Tensor, counts: Tensor) -> Tensor:
        return ((sums + (counts / 2).floor()) / counts).floor() if part.stored_as == np.uint8 else sums / counts

    images = stacks.float().reshape(-1, *(1, *shrinking.shape)[-3:])
    images = images if shrinking.channels_first else images.permute(0, 3, 1, 2)
    down, across = (
        torch.tensor(np.repeat(np.eye(len(edges) - 1, dtype=np.float32), np.diff(edges), axis=1))
        for edges in shrinking.edges
    )
    means = divided(down @ images @ across.T, torch.outer(down.sum(dim=1), across.sum(dim=1)))
    if shrinking.grayscale:
        weights = torch.tensor(LUMA, dtype=torch.float32).view(3, 1, 1)
        means = divided((means * weights).sum(dim=1, keepdim=True), torch.tensor(float(LUMA_SUM)))
    means = means if shrinking.channels_first else means.permute(0, 2, 3, 1)
    return means.reshape(stacks.shape[0], stacks.shape[1], part.width)


def _encoded(part: Part, stacks: Tensor) -> Tensor:
    if not part.sizes:
        return stacks.float()
    ranges = enumerate(zip(part.starts, part.sizes, strict=True))
    return torch.cat([_one_hot(stacks[:, :, entry], start, size) for entry, (start, size) in ranges], dim=2)


def onnx_model(network: Network, duties: dict[str, str]) -> tuple[bytes, list[str]]:
    """Gives the model and its signature, once onnxruntime has reproduced torch's values with it."""
    module = (_Scoring(network) if network.task.id_bits else _Observing(network)).eval()
    inputs = module.inputs
    width = network.task.observation.width
    outputs = [Input("q", "float32", ("batch", "candidates" if network.task.id_bits else network.task.action.count))]
    outputs += [memory._replace(name="next_memory") for memory in _memory_inputs(network)]
    free = [{axis: size for axis, size in enumerate(one.shape) if isinstance(size, str)} for one in inputs]
    example = list(map(torch.from_numpy, _sample(inputs, batch=3, candidates=5, width=max(width - 2, 1))))
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it reports each optional package that it misses
    with warnings.catch_warnings(action="ignore"):
        names = [one.name for one in inputs]
        program = torch.onnx.export(
            module,
            (example,),
            input_names=names,
            output_names=[one.name for one in outputs],
            dynamic_shapes=(free,),
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # Python stack traces, with this machine's paths
    model.doc_string = "Written by `rlrun export`."
    for key, value in (_metadata(network.task) | duties).items():
        model.metadata_props.add(key=key, value=value)
    contents = model.SerializeToString()

    trial = _sample(inputs, batch=2, candidates=7, width=width)
    session = onnxruntime.InferenceSession(contents, providers=["CPUExecutionProvider"])
    with torch.no_grad():
        references = [output.numpy() for output in module(list(map(torch.from_numpy, trial)))]
    for found, expected in zip(session.run(None, dict(zip(names, trial, strict=True))), references, strict=True):
        if not np.allclose(found, expected, atol=1e-3 * np.abs(expected[np.isfinite(expected)]).max()):
            raise RunError(f"onnxruntime gives {found[0]} where torch gives {expected[0]}, so nothing was written")
    return contents, [f"{one.name}: {one.dtype}[{', '.join(map(str, one.shape))}]" for one in (*inputs, *outputs)]


def _metadata(task: TaskSpec) -> dict[str, str]:
    """Says how to turn the output into an action. `action_spaces` has an entry for each agent."""
    if task.id_bits:
        return {"decoding": "The action is the id in `actions` that has the highest q."}
    spaces = [{"nvec": one.action.sizes, "start": one.action.starts, "shape": one.action.shape} for one in task.members]
    if task.action.branched:
        return {
            "action_spaces": json.dumps(spaces),
            "branching": "true",
            "decoding": "With the agent's entry of action_spaces, split q into parts of the lengths nvec. Take the "
            "index of the highest legal q in each part. The action is (indices + start).reshape(shape).",
        }
    return {
        "action_spaces": json.dumps(spaces),
        "decoding": "Take the index of the highest legal q. With the agent's entry of action_spaces, the action is "
        "(unravel_index(index, nvec) + start).reshape(shape), in C order: the last entry changes fastest.",
    }


def _sample(inputs: list[Input], **lengths: int) -> list[Array]:
    random = np.random.default_rng(0)
    shapes = ([lengths[size] if isinstance(size, str) else size for size in one.shape] for one in inputs)
    return [random.integers(one.below, size=shape).astype(one.dtype) for one, shape in zip(inputs, shapes, strict=True)]
