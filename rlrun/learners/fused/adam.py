"""From a gradient to new weights: clipping by norm, decay, Adam (Kingma and Ba, 2015) and the target's sync."""

import math

import numpy as np

from rlrun.kernels.compiled import step_kernel
from rlrun.kernels.program import variable
from rlrun.learners.fused.passes import ZERO
from rlrun.learners.fused.products import CACHE_LINE, ProductProgram
from rlrun.learners.learner import ADAM_BETAS, CLIP_EPS, FLUSH_BELOW, FLUSH_EVERY, Learner
from rlrun.records import Array


def apply_gradient(program: ProductProgram, learner: Learner, lr: Array, update: Array) -> None:
    """Adds the optimizer's steps. `lr` and `update` are variables, and each run adds 1 to `update`."""
    algorithm = learner.algorithm
    clipping = variable(1.0)
    weights, gradient, (first, second) = (part.numpy() for part in (learner.weights, learner.gradient, learner.moments))
    program.add(count_up, update[None])
    program.add(_measure_clipping, clipping[None], gradient, float(algorithm.grad_clip or math.inf))
    for own in program.parts(len(weights), 4 * CACHE_LINE, len(weights) // 2):
        if algorithm.weight_decay:
            program.add(_decay, weights[own], lr, float(algorithm.weight_decay))
        parts = (weights[own], gradient[own], first[own], second[own])
        program.add(_adam, *parts, clipping, lr, float(algorithm.adam_eps), update)
    if algorithm.has_target_network:
        target = learner.target_weights.numpy()
        program.add(_sync, target, weights, learner.target_tau, algorithm.target_sync_updates, update)
    for moment, smallest in zip((first, second), FLUSH_BELOW, strict=True):
        program.add(_flush, moment, smallest, update)


@step_kernel
def count_up(count: Array) -> None:
    count[0] += 1


@step_kernel
def _measure_clipping(clipping: Array, gradient: Array, largest_norm: float) -> None:
    squares = ZERO
    for index in range(len(gradient)):
        squares += gradient[index] * gradient[index]
    factor = largest_norm / (math.sqrt(squares) + CLIP_EPS)
    clipping[0] = factor if factor < 1 else 1


@step_kernel
def _decay(weights: Array, lr: float, weight_decay: float) -> None:
    for index in range(len(weights)):
        weights[index] *= np.float32(1 - lr * weight_decay)


@step_kernel
def _adam(
    weights: Array,
    gradient: Array,
    first: Array,
    second: Array,
    clipping: float,
    lr: float,
    adam_eps: float,
    update: int,
) -> None:
    root = math.sqrt(1 - ADAM_BETAS[1] ** float(update))
    rate = np.float32(lr * root / (1 - ADAM_BETAS[0] ** float(update)))
    eps = np.float32(adam_eps * root)
    for index in range(len(weights)):
        clipped = gradient[index] * np.float32(clipping)
        mean = first[index] + np.float32(1 - ADAM_BETAS[0]) * (clipped - first[index])
        square = np.float32(ADAM_BETAS[1]) * second[index] + np.float32(1 - ADAM_BETAS[1]) * clipped * clipped
        first[index], second[index] = mean, square
        weights[index] -= rate * mean / (math.sqrt(square) + eps)


@step_kernel
def _sync(target: Array, weights: Array, tau: float, every: int, update: int) -> None:
    if update % every == 0:
        keep = np.float32(1 - tau)
        for index in range(len(weights)):
            target[index] = weights[index] + keep * (target[index] - weights[index]) if keep else weights[index]


@step_kernel
def _flush(moment: Array, smallest: float, update: int) -> None:
    if update % FLUSH_EVERY == 0:
        for index in range(len(moment)):
            moment[index] = ZERO if abs(moment[index]) < np.float32(smallest) else moment[index]
