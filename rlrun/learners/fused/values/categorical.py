"""A histogram for each action's value, the twin of `values/categorical.py`."""

import math
from typing import Any

import numpy as np

from rlrun.kernels.compiled import inlined, row_of, span, step_kernel
from rlrun.kernels.program import Program
from rlrun.learners.fused.activations import exp
from rlrun.learners.fused.passes import ZERO, Activations, Pass
from rlrun.learners.fused.values.kind import FusedKind, LossRows, add_means, backup, share_of_each
from rlrun.records import Array
from rlrun.values.categorical import MARGIN, SIGMA, Categorical

_REACH = 4  # in bins. Under a ten-millionth of a target's Gaussian lies further from its own bin.


class FusedCategorical(FusedKind):
    twin: Categorical

    def expected(self, run: Pass, outputs: Activations) -> Activations:
        support = self.twin.support.numpy()
        q = Activations.output(run.capacity, outputs.width // len(support))
        run.program.add(_expected, q.values, outputs.values, support, run.rows)
        run.on_backward(_expected_backward, outputs.delta, q.delta, outputs.values, support, run.learned_rows)
        return q

    def loss(self, program: Program, taken: Activations, next_value: Array, rows: LossRows, error: str) -> None:
        bins = (self.twin.edges.numpy(), self.twin.support.numpy())
        program.add(_cross_entropy, taken.delta, taken.values, next_value.ravel(), *bins, rows)


@inlined
def _softmax_sums(logits: Array, support: Array) -> tuple[Any, Any, Any]:
    """Gives a shift near the highest logit, the sum of exp(logit - shift), and the histogram's mean."""
    highest = np.int32(logits[0])
    for index in range(len(logits)):
        highest = max(highest, np.int32(logits[index]))  # The maximum of whole numbers vectorizes.
    shift = np.float32(highest)
    total = weighted = ZERO
    for index in range(len(logits)):
        power = exp(logits[index] - shift)
        total += power
        weighted += power * support[index]
    return shift, total, weighted / total


@step_kernel
def _expected(q: Array, logits: Array, support: Array, rows: int) -> None:
    bins = len(support)
    for row in range(rows):
        for action in range(q.shape[1]):
            q[row, action] = _softmax_sums(span(row_of(logits, row), action * bins, bins), support)[2]


@step_kernel
def _expected_backward(delta: Array, slopes: Array, logits: Array, support: Array, rows: int) -> None:
    bins = len(support)
    for row in range(rows):
        for action in range(slopes.shape[1]):
            own = span(row_of(logits, row), action * bins, bins)
            own_delta = span(row_of(delta, row), action * bins, bins)
            shift, total, mean = _softmax_sums(own, support)
            factor = slopes[row, action] / total
            for index in range(bins):
                own_delta[index] += factor * exp(own[index] - shift) * (support[index] - mean)


@step_kernel
def _cross_entropy(delta: Array, taken: Array, next_value: Array, edges: Array, support: Array, rows: LossRows) -> None:
    bins = len(support)
    width = (edges[bins] - edges[0]) / bins
    spread = math.sqrt(2) * SIGMA * width
    share = share_of_each(rows.is_valid)
    loss = q_total = 0.0
    for entry in range(len(taken)):
        logits, slopes = row_of(taken, entry), row_of(delta, entry)
        shift, total, mean = _softmax_sums(logits, support)
        factor = rows.weight[entry] * share if rows.is_valid[entry] else ZERO
        for index in range(bins):
            slopes[index] = factor / total * exp(logits[index] - shift)
        if not rows.is_valid[entry]:
            continue
        target = backup(rows, entry, next_value[entry])
        rows.errors[entry] = mean - target
        q_total += mean

        centre = min(max(math.asinh(target), edges[MARGIN]), edges[bins - MARGIN])
        own_bin = int((centre - edges[0]) / width)
        first, end = max(own_bin - _REACH, 0), min(own_bin + _REACH + 1, bins)
        below = math.erf((edges[first] - centre) / spread)
        whole = math.erf((edges[end] - centre) / spread) - below
        log_total = shift + math.log(total)
        for index in range(first, end):
            up_to = math.erf((edges[index + 1] - centre) / spread)
            chance = (up_to - below) / whole
            slopes[index] -= factor * chance
            loss += factor * chance * (log_total - logits[index])
            below = up_to
    add_means(rows, loss, q_total * share)
