"""VDN and QMIX, the twins of `networks/mixers.py`."""

from itertools import accumulate, pairwise

import numpy as np

from rlrun.kernels.compiled import row_of, span, step_kernel
from rlrun.learners.fused.activations import exp, relu
from rlrun.learners.fused.dense import affine, mean_weights
from rlrun.learners.fused.inputs import standardized
from rlrun.learners.fused.layers import dense
from rlrun.learners.fused.passes import ONE, ZERO, Activations, Pass
from rlrun.learners.fused.products import floats
from rlrun.networks.mixers import QMixer
from rlrun.records import Array


def mix(run: Pass, each: Activations, alive: Array, obs: Array, global_state: Array | None) -> Activations:
    """From the agents' values, `[teams * agents, 1]`, to `[teams, 1]`. The other arrays are a batch's fields."""
    network = run.weights.network
    agents = Activations(each.values.reshape(alive.shape), each.delta.reshape(alive.shape), alive.shape[1])
    team = Activations.output(run.capacity, 1)
    if not isinstance(mixer := network.mixer, QMixer):
        run.program.add(_sum, team.values, agents.values, alive)
        run.on_backward(_sum_backward, agents.delta, team.delta, alive)
        return team
    if global_state is None:
        newest = network.layout.split(obs)[0][:, :, -1]
        run.program.add(_join, global_state := floats(*newest.shape), newest, alive)
    state = standardized(run, mixer.standardizer, [global_state.reshape(run.capacity, -1)])
    # Each group of `from_state`'s columns is a layer of its own, so that its rows can end in a 1.
    width = network.config.mixer_width
    weights, gradient = mean_weights(run, mixer.from_state)
    groups = []
    for start, end in pairwise(accumulate((0, *mixer.widths))):
        own, units = slice(start, end), Activations.hidden(run.capacity, end - start)
        groups.append(affine(run, weights.columns(own), gradient.columns(own), state, units))
    first_bias, *hidden = groups
    layers = (mixer.first_weight, mixer.last_weight, mixer.last_bias)
    first, last, last_bias = (dense(run, layer, relu(run, units)) for layer, units in zip(layers, hidden, strict=True))
    mixed = floats(run.capacity, width)
    values = (agents.values, alive, first.values, last.values)
    run.program.add(_qmix, team.values, mixed, *values, first_bias.values, last_bias.values)
    deltas = (agents.delta, first.delta, last.delta, first_bias.delta, last_bias.delta)
    run.on_backward(_qmix_backward, team.delta, mixed, *values, *deltas)
    return team


@step_kernel
def _sum(teams: Array, values: Array, alive: Array) -> None:
    for team in range(len(teams)):
        teams[team, 0] = ZERO
        for agent in range(values.shape[1]):
            if alive[team, agent]:
                teams[team, 0] += values[team, agent]


@step_kernel
def _sum_backward(delta: Array, slopes: Array, alive: Array) -> None:
    for team in range(len(slopes)):
        for agent in range(delta.shape[1]):
            delta[team, agent] = slopes[team, 0] if alive[team, agent] else ZERO


@step_kernel
def _join(joined: Array, newest: Array, alive: Array) -> None:
    for team in range(len(joined)):
        for agent in range(joined.shape[1]):
            target, source, factor = row_of(joined[team], agent), row_of(newest[team], agent), alive[team, agent]
            for column in range(len(target)):
                target[column] = source[column] * np.float32(factor)


@step_kernel
def _qmix(
    teams: Array,
    mixed: Array,
    values: Array,
    alive: Array,
    first: Array,
    last: Array,
    first_bias: Array,
    last_bias: Array,
) -> None:
    """`mixed` keeps the hidden units after their ELU."""
    width = mixed.shape[1]
    for team in range(len(teams)):
        units, bias, weights = row_of(mixed, team), row_of(first_bias, team), row_of(last, team)
        total = ZERO
        for unit in range(width):
            units[unit] = bias[unit]
        for agent in range(values.shape[1]):
            value = values[team, agent] if alive[team, agent] else ZERO
            own = span(row_of(first, team), agent * width, width)
            for unit in range(width):
                units[unit] += value * abs(own[unit])
        for unit in range(width):
            units[unit] = exp(units[unit]) - ONE if units[unit] < 0 else units[unit]
            total += units[unit] * abs(weights[unit])
        teams[team, 0] = total + last_bias[team, 0]


@step_kernel
def _qmix_backward(
    slopes: Array,
    mixed: Array,
    values: Array,
    alive: Array,
    first: Array,
    last: Array,
    values_delta: Array,
    first_delta: Array,
    last_delta: Array,
    first_bias_delta: Array,
    last_bias_delta: Array,
) -> None:
    width = mixed.shape[1]
    for team in range(len(slopes)):
        last_bias_delta[team, 0] = slope = slopes[team, 0]
        units, weights = row_of(mixed, team), row_of(last, team)
        units_delta, weights_delta = row_of(first_bias_delta, team), row_of(last_delta, team)
        for unit in range(width):
            weights_delta[unit] = slope * units[unit] * np.sign(weights[unit])
            units_delta[unit] = slope * abs(weights[unit]) * (units[unit] + ONE if units[unit] < 0 else ONE)
        for agent in range(values.shape[1]):
            value = values[team, agent] if alive[team, agent] else ZERO
            total = ZERO
            own = span(row_of(first, team), agent * width, width)
            own_delta = span(row_of(first_delta, team), agent * width, width)
            for unit in range(width):
                own_delta[unit] = units_delta[unit] * value * np.sign(own[unit])
                total += units_delta[unit] * abs(own[unit])
            values_delta[team, agent] = total if alive[team, agent] else ZERO
