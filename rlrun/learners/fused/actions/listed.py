"""The values of listed ids, the twin of `Listed`."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rlrun.actions.exploring import gumbel
from rlrun.kernels.compiled import inlined, step_kernel
from rlrun.learners.fused.actions.base import ActionValues
from rlrun.learners.fused.actions.fixed import chance_of
from rlrun.learners.fused.actions.lists import Block, ListedStates
from rlrun.learners.fused.actions.scorer import Scored, Scorer
from rlrun.learners.fused.activations import exp
from rlrun.learners.fused.passes import ZERO, Activations, Weights, clear
from rlrun.learners.fused.products import floats
from rlrun.learners.fused.values.build import fused_kind
from rlrun.records import Array


class Softmax(NamedTuple):
    """For each list, its highest value, and the sum of the exponentials of its values less that, over `tau`."""

    highest: Array
    totals: Array
    tau: float


class ListedValues(ActionValues):
    """Each id costs a pass through the head, so only those that a method needs are valued."""

    values_all_at_once = False

    def __init__(self, states: ListedStates, weights: Weights) -> None:
        self.states = states
        self.after_taken: list[Callable[[], None]] = []
        """These add the backward steps of loss terms over whole lists."""
        self._program = states.program
        self._weights = weights
        self._kind = fused_kind(weights.network)

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.states, self._weights, self.states.rows.valued)

    def best(self) -> Array:
        return self._highest(None, None)

    def drawn(self, dice: Array, tau: Array) -> Array:
        return self._highest(dice.ravel(), tau)

    def gather(self, action: Array) -> Array:
        scored = self.scorer.score(action)
        samples = self._kind.target(scored.atoms.values, self.q_of(scored).values)
        return self.states.by_entry(samples)

    def log_chance(self, action: Array, tau: float) -> Array:
        q = self.q_of(self.scorer.score(action)).values
        self._program.add(_to_log_chances, q.ravel(), self.softmax(tau), self.states.lists.of_row)
        return self.states.by_entry(q).ravel()

    def soft_value(self, tau: float) -> Array:
        softmax = self.softmax(tau)
        with self.scorer.blocks() as (block, scored):
            q = self.q_of(scored).values
            samples = self._kind.target(scored.atoms.values, q)
            totals = floats(self.states.entries, samples.shape[1])
            self._program.add(_sum_soft_values, totals, block, samples, q.ravel(), softmax)
        return self.states.by_entry(totals, of_lists=True)

    def taken(self, action: Array) -> Activations:
        self.scored_taken = self.scorer.score(action)
        return self.scored_taken.atoms

    def backward(self) -> None:
        self.scorer.begin_backward(self.scored_taken)
        for add_steps in self.after_taken:
            add_steps()
        self.scorer.end_backward()

    def q_of(self, scored: Scored) -> Activations:
        return self._kind.expected(scored.run, scored.atoms)

    def softmax(self, tau: float) -> Softmax:
        softmax = Softmax(floats(self.states.entries), np.zeros(self.states.entries), float(tau))
        with self.scorer.blocks() as (block, scored):
            self._program.add(_sum_exp, softmax, block, self.q_of(scored).values.ravel())
        return softmax

    def _highest(self, dice: Array | None, tau: Array | None) -> Array:
        """A list of one id needs no choice."""
        states = self.states
        best = np.zeros(states.entries, np.int64)
        self._program.add(clear, best, len(best), 1)
        with Scorer(states, self._weights, states.rows.choosing).blocks(shortest=2) as (block, scored):
            q = self.q_of(scored).values.ravel()
            if dice is not None:
                self._program.add(_add_gumbel, q, block, dice, tau)
            self._program.add(_keep_best, best, floats(states.entries), block, q)
        return states.by_entry(best[:, None], of_lists=True)


@inlined
def _log_chance(softmax: Softmax, own: int, q: Any) -> Any:
    return np.float32((q - softmax.highest[own]) / softmax.tau - math.log(softmax.totals[own]))


@step_kernel
def _add_gumbel(q: Array, block: Block, dice: Array, tau: float) -> None:
    for at in range(block.used[0]):
        q[at] += np.float32(tau) * gumbel(dice[block.lists[at]], block.positions[at])


@step_kernel
def _keep_best(best: Array, highest: Array, block: Block, q: Array) -> None:
    for at in range(block.used[0]):
        own = block.lists[at]
        if block.positions[at] == 0 or q[at] > highest[own]:
            best[own] = block.positions[at]
            highest[own] = q[at]


@step_kernel
def _sum_exp(softmax: Softmax, block: Block, q: Array) -> None:
    highest, totals = softmax.highest, softmax.totals
    scale = np.float32(1 / softmax.tau)
    for at in range(block.used[0]):
        own = block.lists[at]
        if block.positions[at] == 0:
            totals[own] = 1
            highest[own] = q[at]
        elif q[at] > highest[own]:
            totals[own] = totals[own] * exp((highest[own] - q[at]) * scale) + 1
            highest[own] = q[at]
        else:
            totals[own] += exp((q[at] - highest[own]) * scale)


@step_kernel
def _to_log_chances(q: Array, softmax: Softmax, list_of_row: Array) -> None:
    for row in range(len(q)):
        q[row] = _log_chance(softmax, list_of_row[row], q[row])


@step_kernel
def _sum_soft_values(totals: Array, block: Block, samples: Array, q: Array, softmax: Softmax) -> None:
    for at in range(block.used[0]):
        own = block.lists[at]
        log_chance = _log_chance(softmax, own, q[at])
        chance = chance_of(log_chance)
        for sample in range(totals.shape[1]):
            before = totals[own, sample] if block.positions[at] else ZERO
            totals[own, sample] = before + chance * (samples[at, sample] - softmax.tau * log_chance)
