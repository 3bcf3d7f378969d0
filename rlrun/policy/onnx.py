"""A policy as an ONNX model of its Q-values. It takes observations as the environment gives them.

The model is traced from the torch modules, since it must hold convolutions and users' torsos too.
"""

import json
import logging
import re
import warnings
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
import torch
from torch import Tensor, nn

from rlrun.actions.sets import candidate_values
from rlrun.errors import RunError
from rlrun.networks.network import Network
from rlrun.networks.sets import Set
from rlrun.policy.decoding import Decoding, decodings, result_parts
from rlrun.policy.onnx_actions import best_action
from rlrun.policy.onnx_sampling import Sampling
from rlrun.records import Array
from rlrun.spaces.images import LUMA, LUMA_SUM
from rlrun.spaces.inputs import NO_ACTION, is_flag_set
from rlrun.spaces.nesting import Keys
from rlrun.spaces.observations import Part
from rlrun.spaces.task import TaskSpec

OPSET = 18  # the first with bitwise operations
_SAMPLING = {"sampling": "The output choice, or action, is drawn from probabilities. Use choice as the index of q."}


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

    def __init__(self, network: Network, gives_action: bool) -> None:
        super().__init__()
        self._task = task = network.task
        self._layout = network.layout
        stack = _stack_axis(network)
        self.members: Any = nn.ModuleList(network.q_networks)
        self.inputs = [
            Input(_name_of("obs", part.path), _dtype_of(part), ("batch", *stack, *_shape_of(part)))
            for part in task.observation.parts
        ]
        if len(task.members) > 1:
            self.inputs.append(Input("agent", "int64", ("batch",)))
        if network.layout.last_action_width:
            self.inputs.append(Input("last_action", "int64", ("batch",)))
        self.inputs += _memory_inputs(network)
        self._decodings = decodings(task) if gives_action else []
        if self._decodings and task.needs_mask():
            self.inputs.append(Input("mask", "bool", ("batch", max(own.mask_width for own in self._decodings))))

    def forward(self, given: list[Tensor]) -> tuple[Tensor, ...]:
        task = self._task
        count = len(task.observation.parts)
        others = {one.name: values for one, values in zip(self.inputs[count:], given[count:], strict=True)}
        agent: Any = others["agent"].unsqueeze(1) if len(task.members) > 1 else 0
        images, vectors, sets = self._torso_inputs(given[:count], agent, others.get("last_action"))

        def outputs_of(member: Any) -> tuple[Tensor, ...]:
            features = member.torso.hidden(member.torso.encode(images, vectors, sets))
            features, carry = member.core(features, others.get("memory"))
            atoms = member.values_of_rows(features, sets) if task.observation.picked else member.head(features)
            return _outputs(member.head.q_of(atoms), carry)

        outputs = outputs_of(self.members[0])
        for index in range(1, len(self.members)):
            pairs = zip(outputs_of(self.members[index]), outputs, strict=True)
            outputs = tuple(torch.where(agent == index, own, other) for own, other in pairs)
        q, *carry = outputs
        if task.observation.picked:
            q = q.masked_fill(sets[task.observation.picked_index].present == 0, -torch.inf)[:, 1:]
        elif len(task.members) > 1:
            counts = torch.tensor([member.action.count for member in task.members])
            q = q.masked_fill(torch.arange(task.action.count) >= counts[agent], -torch.inf)
        if not self._decodings:
            return q, *carry
        return q, *carry, *best_action(q, others.get("mask"), agent, self._decodings, result_parts(task))

    def _torso_inputs(
        self, observed: list[Tensor], agent: Any, last_action: Tensor | None
    ) -> tuple[list[Tensor], list[Tensor], list[Set]]:
        layout = self._layout
        given = list(zip(self._task.observation.parts, observed, strict=True))
        sets = [_as_set(part, values) for part, values in given if part.rows]
        stacks = [(part, values.reshape(values.shape[0], layout.stack, -1)) for part, values in given if not part.rows]
        images = [_shrunk(part, values) for part, values in stacks if part.is_frame]
        vectors = [_encoded(part, values) for part, values in stacks if not part.is_frame]
        vectors = [torch.cat(vectors, dim=2).flatten(1)] if vectors else []
        if layout.flag_width:
            last = NO_ACTION if last_action is None else last_action.unsqueeze(1)
            vectors.append(is_flag_set(layout, torch.arange(layout.flag_width), agent, last).float())
        return images, vectors, sets


class _Sampling(nn.Module):
    """Adds a skill and a random number to a model's inputs, and draws its action."""

    def __init__(self, model: _Scoring | _Observing, network: Network) -> None:
        super().__init__()
        self.model = model
        self._task = task = network.task
        self._sampling = Sampling(network)
        self._decodings = decodings(task)
        width = (
            _choices_axis(task) if task.values_rows else max(Decoding.of(one.action).mask_width for one in task.members)
        )
        self.inputs = model.inputs + [Input("mask", "bool", ("batch", width))] * bool(width)
        self.inputs += [Input("skill", "float32", ("batch",)), Input("random", "float32", ("batch",))]

    def forward(self, given: list[Tensor]) -> tuple[Tensor, ...]:
        named = {one.name: values for one, values in zip(self.inputs, given, strict=True)}
        q, *carry = self.model(given[: len(self.model.inputs)])
        agent: Any = named["agent"].unsqueeze(1) if "agent" in named else 0
        probabilities, choices, is_chosen = self._sampling(q, named.get("mask"), agent, named["skill"], named["random"])
        if self._decodings:
            return (
                q,
                *carry,
                *best_action(is_chosen, None, agent, self._decodings, result_parts(self._task)),
                probabilities,
            )
        return q, *carry, probabilities, choices if self._task.action.branched else choices[:, 0]


def _name_of(prefix: str, path: Keys) -> str:
    return ".".join(map(str, (prefix, *path)))


def _shape_of(part: Part) -> tuple[int | str, ...]:
    return (_rows_axis(part), *part.shape[1:]) if part.rows else part.given_shape


def _rows_axis(part: Part) -> str:
    """An axis's name must be an identifier."""
    return "_".join(
        ("rows", *(re.sub(r"\W", lambda found: str(ord(found[0])), str(key), flags=re.ASCII) for key in part.path))
    )


def _as_set(part: Part, values: Tensor) -> Set:
    """Puts an absent row first, since onnxruntime fails on an empty axis."""
    batch = values.shape[0]
    rows = torch.cat((values.new_zeros((batch, 1, *part.shape[1:])), values), dim=1).reshape(batch, -1, part.row_width)
    if part.rows and part.rows.form == "box":
        return Set(rows, (rows != 0).float().amax(dim=2))
    return Set(rows, (torch.arange(rows.shape[1]) > 0).float().expand(batch, -1))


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


def onnx_model(network: Network, duties: dict[str, str], sample: bool) -> tuple[bytes, list[str]]:
    """Gives the model and its signature, once onnxruntime has reproduced torch's values with it."""
    valuing = _Scoring(network) if network.task.id_bits else _Observing(network, gives_action=not sample)
    module = (_Sampling(valuing, network) if sample else valuing).eval()
    inputs = module.inputs
    width = network.task.observation.width
    outputs = _outputs_of(network, sample)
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
    for key, value in (_metadata(network.task) | (_SAMPLING if sample else {}) | duties).items():
        model.metadata_props.add(key=key, value=value)
    contents = model.SerializeToString()

    trial = _sample(inputs, batch=2, candidates=7, width=width)
    session = onnxruntime.InferenceSession(contents, providers=["CPUExecutionProvider"])
    with torch.no_grad():
        references = [output.numpy() for output in module(list(map(torch.from_numpy, trial)))]
    results = session.run(None, dict(zip(names, trial, strict=True)))
    for output, found, expected in zip(outputs, results, references, strict=True):
        if output.name not in ("q", "next_memory"):  # Rounding may decide between two actions.
            continue
        if not np.allclose(found, expected, atol=1e-3 * np.abs(expected[np.isfinite(expected)]).max(initial=0)):
            raise RunError(f"onnxruntime gives {found[0]} where torch gives {expected[0]}, so nothing was written")
    return contents, [f"{one.name}: {one.dtype}[{', '.join(map(str, one.shape))}]" for one in (*inputs, *outputs)]


def _choices_axis(task: TaskSpec) -> int | str:
    picked = task.observation.picked
    return _rows_axis(picked) if picked else "candidates" if task.id_bits else task.action.count


def _outputs_of(network: Network, sample: bool) -> list[Input]:
    task = network.task
    outputs = [Input("q", "float32", ("batch", _choices_axis(task)))]
    outputs += [memory._replace(name="next_memory") for memory in _memory_inputs(network)]
    parts = result_parts(task) if decodings(task) else []
    outputs += [Input(_name_of("action", part.path), part.dtype, ("batch", *part.shape)) for part in parts]
    if sample:
        outputs.append(outputs[0]._replace(name="probabilities"))
    if sample and not parts:
        outputs.append(
            Input("choice", "int64", ("batch", len(task.action.sizes)) if task.action.branched else ("batch",))
        )
    return outputs


def _metadata(task: TaskSpec) -> dict[str, str]:
    """Says how to turn the output into an action. `action_spaces` has an entry for each agent."""
    if task.id_bits:
        return {"decoding": "The action is the id in `actions` that has the highest q."}
    if decodings(task):
        return {"decoding": "The outputs named action are the environment's own action."}
    if task.observation.picked:
        start = task.members[0].action.starts[0]
        return {"decoding": f"The action is {start} plus the index of the highest legal q. An absent row has -inf."}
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
    """An axis without a given length holds a set's rows, and each gets another length."""
    random = np.random.default_rng(0)
    for axis in (size for one in inputs for size in one.shape if isinstance(size, str)):
        lengths.setdefault(axis, lengths["batch"] + len(lengths))
    shapes = ([lengths[size] if isinstance(size, str) else size for size in one.shape] for one in inputs)
    return [random.integers(one.below, size=shape).astype(one.dtype) for one, shape in zip(inputs, shapes, strict=True)]
