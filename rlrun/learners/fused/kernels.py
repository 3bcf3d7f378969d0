"""Whole updates and greedy actions, compiled.

The TD rule here is the twin of `losses/td.py`. Change both together; tests/learners/test_agreement.py compares them.
"""

from typing import Any, NamedTuple

import numpy as np

from rlrun.compiled import inlined, is_alive, is_legal, kernel, span, weight_at
from rlrun.learners.fused.mlp import ZERO, Mlp, backward, clear, forward, load, q_row
from rlrun.learners.learner import ADAM_BETAS, CLIP_EPS, FLUSH_BELOW, FLUSH_EVERY
from rlrun.records import ActionRequest, Array, Batch
from rlrun.replay.ring import Ring
from rlrun.replay.sampling import Sampling, draw, is_valid, reprioritize


class Buffers(NamedTuple):
    weights: Array
    target_weights: Array
    gradient: Array
    moments: Array
    sums: Array
    rows: Array  # [3, batch, agents]: each transition's row for obs, and for next_obs in either network
    errors: Array


class Settings(NamedTuple):
    double: bool
    huber: bool
    grad_clip: float
    adam_eps: float
    weight_decay: float
    sync_updates: int
    tau: float


@inlined
def _best_legal(q_values: Array, legal: Array | None, where: Any) -> int:
    best = -1
    for action in range(len(q_values)):
        if is_legal(legal, where, action) and (best < 0 or q_values[action] > q_values[best]):
            best = action
    return max(best, 0)


@kernel
def select_actions(mlp: Mlp, weights: Array, rows: Array, request: ActionRequest) -> None:
    forward(mlp, weights, _load_all(mlp, request.inputs, rows, 0))
    for lane in range(rows.shape[0]):
        for agent in range(rows.shape[1]):
            if request.is_greedy[lane, agent]:
                q_values = q_row(mlp, mlp.work, rows[lane, agent])
                request.action[lane, agent] = _best_legal(q_values, request.legal, (lane, agent))


@inlined
def _load_all(mlp: Mlp, obs: Array, rows: Array, used: int) -> int:
    for index in range(obs.shape[0]):
        for agent in range(obs.shape[1]):
            rows[index, agent] = load(mlp, obs[index, agent], used)
            used += rows[index, agent] == used
    return used


@inlined
def _valid_groups(batch: Batch) -> int:
    count = 0
    for index in range(batch.reward.shape[0]):
        for group in range(batch.reward.shape[1]):
            count += is_valid(batch.alive, index, group, batch.reward.shape[1] < batch.action.shape[1])
    return count


@kernel
def _td_gradient(online: Mlp, target: Mlp, buffers: Buffers, settings: Settings, batch: Batch) -> None:
    """Computes the gradient of the batch's mean loss. Under VDN a team's value is the sum of its agents' values."""
    taken_rows, selecting_rows, valuing_rows = buffers.rows[0], buffers.rows[1], buffers.rows[2]
    forward(target, buffers.target_weights, _load_all(target, batch.next_obs, valuing_rows, 0))
    taken = _load_all(online, batch.obs, taken_rows, 0)
    forward(
        online, buffers.weights, _load_all(online, batch.next_obs, selecting_rows, taken) if settings.double else taken
    )

    head = online.layers[len(online.layers) - 1]
    clear(span(online.delta, head["result"], taken * head["stride"]))
    share, loss, q_total = np.float32(1 / max(_valid_groups(batch), 1)), np.float64(0), np.float64(0)
    members = batch.action.shape[1] // batch.reward.shape[1]
    for index in range(batch.reward.shape[0]):
        for group in range(batch.reward.shape[1]):
            if not is_valid(batch.alive, index, group, members > 1):
                continue
            q_taken = next_value = ZERO
            for agent in range(group * members, (group + 1) * members):
                at = (index, agent)
                if members == 1 or is_alive(batch.next_alive, at):
                    valuing = q_row(target, target.work, valuing_rows[at])
                    selecting = q_row(online, online.work, selecting_rows[at]) if settings.double else valuing
                    next_value += valuing[_best_legal(selecting, batch.next_legal, at)]
                if is_alive(batch.alive, at):
                    q_taken += q_row(online, online.work, taken_rows[at])[batch.action[at]]
            error = q_taken - (batch.reward[index, group] + batch.discount[index, group] * next_value)
            slope = min(max(error, np.float32(-1)), np.float32(1)) if settings.huber else error + error
            buffers.errors[index, group], weight = error, weight_at(batch.weight, (index, group))
            loss += weight * (slope * (error - 0.5 * slope) if settings.huber else error * error)
            q_total += q_taken
            for agent in range(group * members, (group + 1) * members):
                at = (index, agent)
                if is_alive(batch.alive, at):
                    q_row(online, online.delta, taken_rows[at])[batch.action[at]] += weight * slope * share
    buffers.sums[0] += loss * share
    buffers.sums[1] += q_total * share
    backward(online, buffers.weights, buffers.gradient, taken)


@kernel
def _apply_gradient(buffers: Buffers, settings: Settings, lr: float, update: int) -> None:
    """Clipping by norm, decay, Adam (Kingma and Ba, 2015) and the target's sync, for the update numbered from 1."""
    weights, gradient, first, second = buffers.weights, buffers.gradient, buffers.moments[0], buffers.moments[1]
    squares = ZERO
    for index in range(len(gradient)):
        squares += gradient[index] * gradient[index]
    clipping = np.float32(min(1.0, settings.grad_clip / (np.sqrt(squares) + CLIP_EPS)))

    if settings.weight_decay:
        for index in range(len(weights)):
            weights[index] *= np.float32(1 - lr * settings.weight_decay)
    root = np.sqrt(1 - ADAM_BETAS[1] ** float(update))
    rate, eps = np.float32(lr * root / (1 - ADAM_BETAS[0] ** float(update))), np.float32(settings.adam_eps * root)
    for index in range(len(weights)):
        clipped = gradient[index] * clipping
        mean = first[index] + np.float32(1 - ADAM_BETAS[0]) * (clipped - first[index])
        square = np.float32(ADAM_BETAS[1]) * second[index] + np.float32(1 - ADAM_BETAS[1]) * clipped * clipped
        first[index], second[index] = mean, square
        weights[index] -= rate * mean / (np.sqrt(square) + eps)

    if update % settings.sync_updates == 0:
        target, keep = buffers.target_weights, np.float32(1 - settings.tau)
        for index in range(len(weights)):
            target[index] = weights[index] + keep * (target[index] - weights[index]) if keep else weights[index]
    if update % FLUSH_EVERY == 0:
        for index in range(len(weights)):
            first[index] = ZERO if abs(first[index]) < np.float32(FLUSH_BELOW[0]) else first[index]
            second[index] = ZERO if second[index] < np.float32(FLUSH_BELOW[1]) else second[index]


@kernel
def learn(
    online: Mlp,
    target: Mlp,
    buffers: Buffers,
    settings: Settings,
    ring: Ring,
    batch: Batch,
    sampling: Sampling,
    done: int,
    count: int,
    lr: float,
    beta: float,
) -> None:
    for update in range(done, done + count):
        draw(ring, sampling, batch, update, beta)
        _td_gradient(online, target, buffers, settings, batch)
        reprioritize(ring, ring.priorities, sampling, batch.slot, buffers.errors)
        _apply_gradient(buffers, settings, lr, update + 1)
