"""Puts the layers together as `networks/` does: a torso, a core and a head that values a fixed set of actions."""

from typing import Any, NamedTuple

import numpy as np

from rlrun.kernels.compiled import step_kernel
from rlrun.learners.fused import inputs
from rlrun.learners.fused.activations import activate
from rlrun.learners.fused.bins import bin_curves
from rlrun.learners.fused.dense import look_up
from rlrun.learners.fused.dueling import dueling
from rlrun.learners.fused.equal_rows import is_worth_searching, share_equal_rows
from rlrun.learners.fused.gru import PackedSequences, gru
from rlrun.learners.fused.images import image_features
from rlrun.learners.fused.layer_norm import layer_norm
from rlrun.learners.fused.layers import dense
from rlrun.learners.fused.passes import Activations, Pass, Weights
from rlrun.learners.fused.picks import picked_values
from rlrun.learners.fused.products import ProductProgram
from rlrun.learners.fused.sets import set_features
from rlrun.learners.fused.sparse import SparseInputs, one_hot_codes
from rlrun.learners.fused.values.build import fused_kind
from rlrun.networks.dense import Dense
from rlrun.records import Array


class Values(NamedTuple):
    """The actions' values for some entries, each of which is one agent's observation. Entries may share a row."""

    atoms: Array
    """`[rows, actions * atoms]`. With dueling, the state's atoms follow."""
    q: Array
    """`[rows, actions]`."""
    rows: Array
    """`[entries]`: each entry's row."""
    branches: list[slice]
    """The columns of `q` among which each branch of an action chooses."""
    samples: Array
    """`[rows, actions * samples]`: the samples of the return that a backup carries."""


class Forward(NamedTuple):
    """A network's values for each array of observations. The gradient starts from `outputs.delta`."""

    values: list[Values]
    outputs: Activations
    passes: list[Pass]


class TimeSteps(NamedTuple):
    """Says how input rows form sequences. The fields are a packed `SequenceBatch`'s."""

    offsets: Array
    carry: Array | None
    alive: Array | None
    burn_in: Array
    next_carry: Array | None = None
    """Takes the carries from after the last time step."""


def forward(
    program: ProductProgram,
    weights: Weights,
    observations: list[Array],
    noise: Array | None,
    steps: TimeSteps | None = None,
) -> Forward:
    """Values several arrays of input rows, `[rows, agents, row_width]`, in one go. Only the first is learned from.

    `noise` has one row, or one for each entry. With `steps` there is one array, and its unused rows are skipped.
    """
    network = weights.network
    members, task = network.q_networks, network.task
    entries = observations[0][..., 0].size
    own_entries = entries // len(members)
    capacity = own_entries * len(observations)
    width = (task.action.count + network.config.dueling) * network.kind.atoms
    outputs = Activations.output(capacity * len(members), width)
    rows = np.zeros((len(observations), entries), np.int64)
    entry_rows = list(rows)
    passes = []
    add_layers = _picking_network if task.observation.picked else _q_network
    for index, member in enumerate(members):
        agents = slice(index, None, len(members))
        own = slice(index * capacity, (index + 1) * capacity)
        own_noise = noise if noise is None or len(noise) == 1 else noise[agents]
        passes.append(run := Pass(program, weights, capacity, capacity, own_entries, own_noise))
        own_outputs = Activations(outputs.padded[own], outputs.padded_delta[own], outputs.width)
        rows[:, agents] = np.arange(own.start, own.stop).reshape(len(observations), -1)
        own_observations = [obs.reshape(entries, -1)[agents] for obs in observations]
        unroll = _unroll(run, steps, agents, observations[0].shape[1] // len(members)) if steps else None
        entry_rows = add_layers(run, member, own_observations, own_outputs, unroll) or entry_rows

    # No gradient passes through these Q-values, so their pass is not kept.
    kind = fused_kind(network)
    in_use = passes[0].rows if len(members) == 1 else len(outputs.values)
    of_actions = Activations(outputs.padded, outputs.padded_delta, task.action.count * network.kind.atoms)
    q = kind.expected(Pass(program, weights, len(outputs.values), in_use, in_use), of_actions).values
    samples = kind.target(of_actions.values, q)
    values = [Values(outputs.values, q, own_rows, task.action.branches, samples) for own_rows in entry_rows]
    return Forward(values, outputs, passes)


def _unroll(run: Pass, steps: TimeSteps, agents: slice, count: int) -> PackedSequences | None:
    """Limits the pass to the rows in use. It has `count` agents of each input row, which `agents` picks."""
    offsets = np.zeros_like(steps.offsets)
    burn_in = np.zeros((len(steps.burn_in), count), np.int64)
    run.program.add(_for_each_agent, offsets, burn_in, steps.offsets, steps.burn_in)
    run.rows = run.learned_rows = offsets[-1:].reshape(())
    if steps.carry is None:
        return None
    width = steps.carry.shape[2]
    carry = steps.carry.reshape(-1, width)[agents]
    next_carry = None if steps.next_carry is None else steps.next_carry.reshape(-1, width)[agents]
    alive = np.ones(run.capacity, bool) if steps.alive is None else steps.alive.reshape(-1)[agents]
    return PackedSequences(offsets, carry, alive, burn_in.ravel(), next_carry)


def _q_network(
    run: Pass, network: Any, observations: list[Array], outputs: Activations, unroll: PackedSequences | None
) -> list[Array] | None:
    """Adds one network's layers. If equal observations share a row, it gives each observation's row."""
    observation = network.task.observation
    layers = [*network.torso.layers, network.head.layer]
    rows = None
    results = [*(Activations.hidden(run.capacity, len(layer.bias)) for layer in layers[:-1]), outputs]
    if curves := network.head.curves:
        results[-1] = Activations.output(run.capacity, len(layers[-1].bias))
    if observation.kind == "index" and observations[0].shape[1] == 1 and run.noise is None and not unroll:
        state_of_row, rows = inputs.distinct_states(run, observation.inputs, observations)
        units = layer_norm(run, layers[0].norm, look_up(run, layers[0], state_of_row, results[0]))
    else:
        features = _features(run, network, observations)
        if isinstance(features, Activations) and _shares_rows(run, features, layers):
            rows = share_equal_rows(run, features, observations)
        units = dense(run, layers[0], features, results[0])
    for layer, result in zip(layers[1:], results[1:], strict=True):
        units = activate(run, units)
        if unroll and result is results[-1]:
            units = activate(run, gru(run, network.core, units, unroll))
        units = dense(run, layer, units, result)
    if curves:
        bin_curves(run, curves, units, outputs, network.kind.atoms)
    if network.config.dueling:
        dueling(run, outputs, network.kind.atoms)
    return rows


def _picking_network(
    run: Pass, network: Any, observations: list[Array], outputs: Activations, unroll: PackedSequences | None
) -> None:
    """The twin of `PickingNetwork`. The layer before the head stays linear, because the head adds each row to it."""
    layers = network.torso.layers
    features, sets = set_features(run, network, observations)
    units = activate(run, dense(run, layers[0], features))
    units = gru(run, network.core, units, unroll) if unroll else dense(run, layers[1], units)
    picked_values(run, network.head, units, sets[network.task.observation.picked_index], outputs)


def _shares_rows(run: Pass, features: Activations, layers: list[Dense]) -> bool:
    """Says whether to evaluate equal inputs once. That needs one network, no noise and no sequences."""
    is_plain = run.noise is None and isinstance(run.rows, int) and len(run.weights.network.q_networks) == 1
    weights = sum(layer.weight.numel() for layer in layers)
    return features.is_input and is_plain and is_worth_searching(run, features, weights)


def _features(run: Pass, network: Any, observations: list[Array]) -> Activations | SparseInputs:
    observation = network.task.observation
    if observation.kind == "frames":
        return image_features(run, network, observations)
    if observation.sets:
        return set_features(run, network, observations)[0]
    if observation.kind == "index":
        return inputs.one_hot(run, observation.inputs, network.layout.stack, observations)
    if observation.has_codes:
        return one_hot_codes(run, network.torso, observations)
    return inputs.standardized(run, network.torso.standardizer, observations)


@step_kernel
def _for_each_agent(offsets: Array, burn_in: Array, rows_offsets: Array, rows_burn_in: Array) -> None:
    for t in range(len(offsets)):
        offsets[t] = rows_offsets[t] * burn_in.shape[1]
    for sequence in range(len(burn_in)):
        for agent in range(burn_in.shape[1]):
            burn_in[sequence, agent] = rows_burn_in[sequence]
