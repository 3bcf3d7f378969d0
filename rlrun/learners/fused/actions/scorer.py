"""The passes of a network that values ids, the twin of `IdHead` and its torso."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from rlrun.kernels.compiled import row_of, step_kernel
from rlrun.kernels.program import Count
from rlrun.learners.fused.actions.lists import BLOCK, Block, ListedStates
from rlrun.learners.fused.activations import activate
from rlrun.learners.fused.candidates import add_indexed, add_rows_of, candidate_scores, state_values
from rlrun.learners.fused.dense import Affine, affine
from rlrun.learners.fused.inputs import standardized
from rlrun.learners.fused.layers import dense
from rlrun.learners.fused.passes import ONE, Activations, Pass, Weights, clear
from rlrun.records import Array


class Scored(NamedTuple):
    """The atoms of some ids, and the pass of the head that gave them."""

    run: Pass
    atoms: Activations


class Scorer:
    """Runs the torso on the first `rows` of the states, and then values ids in them.

    With dueling, `_baseline` has each list's state value less its mean advantage.
    """

    def __init__(self, states: ListedStates, weights: Weights, rows: Count) -> None:
        self._states = states
        self._program = states.program
        self._weights = weights
        self._rows = rows
        self._torso_run = run = self._new_pass(rows)
        torso = weights.network.torso
        inputs = standardized(run, torso.standardizer, [states.rows.obs])
        # The second layer stays linear, because the head adds each id's bits to it.
        self._features = dense(run, torso.layers[1], activate(run, dense(run, torso.layers[0], inputs)))
        self._baseline = self._find_baseline() if weights.network.config.dueling else None

    def score(self, positions: Array) -> Scored:
        """Values one id of each row. `positions` has one for each entry."""
        run = self._new_pass(self._rows)
        atoms = self._head(run, self._states.ids_at(positions), np.arange(run.capacity))
        if self._baseline:
            add_rows_of(run, atoms, self._baseline, self._states.lists.of_row)
        return Scored(run, atoms)

    @contextmanager
    def blocks(self, shortest: int = 1, learns: bool = False) -> Iterator[tuple[Block, Scored]]:
        """Values all ids, as `ListedStates.blocks` walks them.

        With `learns`, the steps inside write the atoms' `delta`, and each block adds to the head's gradient.
        """
        with self._advantage_blocks(shortest, learns) as (block, scored):
            if self._baseline:
                add_rows_of(scored.run, scored.atoms, self._baseline, block.lists)
            yield block, scored

    def begin_backward(self, taken: Scored) -> None:
        """Writes the head's gradient for the ids that were taken. Blocks that learn come after this."""
        for summed in filter(None, (self._features, self._baseline)):
            self._program.add(clear, summed.padded_delta.ravel(), *summed.padded_delta.shape)
        taken.run.backward()

    def end_backward(self) -> None:
        if self._baseline:
            sizes = self._states.lists.size
            with self._advantage_blocks(learns=True) as (block, advantages):
                self._program.add(_subtract_means_backward, advantages.atoms.delta, self._baseline.delta, block, sizes)
            self._baseline_run.backward()
        self._torso_run.backward()

    def _new_pass(self, rows: Count) -> Pass:
        return Pass(self._program, self._weights, self._states.entries, rows, rows)

    def _find_baseline(self) -> Activations:
        lists = self._states.lists
        self._baseline_run = run = self._new_pass(lists.used.reshape(()))
        baseline = state_values(run, self._weights.network.head, self._features, lists.row)
        with self._advantage_blocks() as (block, advantages):
            self._program.add(_subtract_means, baseline.values, advantages.atoms.values, block, lists.size)
        return baseline

    @contextmanager
    def _advantage_blocks(self, shortest: int = 1, learns: bool = False) -> Iterator[tuple[Block, Scored]]:
        network, flat = self._weights.network, self._weights.flat
        weights = Weights(network, flat, np.zeros_like(flat)) if learns else self._weights
        with self._states.blocks(shortest) as block:
            run = Pass(self._program, weights, BLOCK, block.used.reshape(()), block.used.reshape(()))
            yield block, Scored(run, self._head(run, block.ids, block.rows))
            if learns:
                run.backward()
                total, added = (own.views(*network.head.parameters())[1][None] for own in (self._weights, weights))
                self._program.add(add_indexed, total, added, np.arange(1), 1)

    def _head(self, run: Pass, ids: Array, rows: Array) -> Activations:
        """Values each of `ids` in the state at its entry of `rows`. With dueling, the results are advantages."""
        head: Any = self._weights.network.head
        free = len(head.bit_masks) - len(head.bits_in_use)
        bits = Activations.hidden(run.capacity, len(head.bits_in_use), is_input=True)
        self._program.add(_spell, bits.values, ids, head.bit_masks.numpy()[free:], run.rows)
        width = len(head.from_id.bias)
        views = run.weights.views(head.from_id.weight, head.from_id.bias)
        weights, gradient = (Affine.of(head.from_id, flat[free * width :]) for flat in views)
        units = affine(run, weights, gradient, bits, Activations.hidden(run.capacity, width))
        return candidate_scores(run, head, units, self._features, rows)


@step_kernel
def _subtract_means(baseline: Array, advantages: Array, block: Block, sizes: Array) -> None:
    for at in range(block.used[0]):
        for atom in range(baseline.shape[1]):
            baseline[block.lists[at], atom] -= advantages[at, atom] / sizes[block.lists[at]]


@step_kernel
def _subtract_means_backward(delta: Array, baseline_delta: Array, block: Block, sizes: Array) -> None:
    for at in range(block.used[0]):
        for atom in range(delta.shape[1]):
            delta[at, atom] = -baseline_delta[block.lists[at], atom] / sizes[block.lists[at]]


@step_kernel
def _spell(bits: Array, ids: Array, masks: Array, rows: int) -> None:
    """Writes each id's bits as 1 or -1."""
    for row in range(rows):
        signs = row_of(bits, row)
        own = ids[row]
        for bit in range(len(masks)):
            signs[bit] = ONE if own & masks[bit] else -ONE
