"""Puts passes, targets and losses together into the steps from a batch to its gradient, as `learners/loss.py` does."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rlrun.config.schema import AlgorithmConfig
from rlrun.learners.fused import candidates, munchausen, sequences, td
from rlrun.learners.fused.candidate_targets import best_next_values
from rlrun.learners.fused.cql import backward_with_cql
from rlrun.learners.fused.mixers import mix
from rlrun.learners.fused.network import Forward, TimeSteps, Values, forward
from rlrun.learners.fused.passes import Activations, Pass, Weights, clear
from rlrun.learners.fused.products import ProductProgram, floats
from rlrun.learners.fused.values.build import fused_kind
from rlrun.records import Array


@dataclass
class FusedLoss:
    """Adds the steps that write the gradient of `online`, and the errors and sums of `transitions`."""

    program: ProductProgram
    algorithm: AlgorithmConfig
    online: Weights
    target: Weights
    batch: Any
    """A `Batch`, or for `over_sequences` a packed `SequenceBatch`."""
    transitions: td.Transitions

    def over_actions(self, noise: Any) -> None:
        """`noise` has an entry for each pass: the online network's, its choice of the next action, and the target's."""
        program, batch = self.program, self.batch
        selects_online = self.algorithm.double and not self.algorithm.munchausen
        # Without noise, one pass of the online network serves both observations.
        observations = [batch.obs, batch.next_obs] if selects_online and noise[0] is None else [batch.obs]
        online = forward(program, self.online, observations, noise[0])
        selecting = online.values[1:]
        if selects_online and not selecting:
            selecting = forward(program, self.online, [batch.next_obs], noise[1]).values
        next_value = self._next_value(selecting, noise[2])
        self._learn(online, self._of_teams(next_value, batch.next_alive, batch.next_obs, batch.next_global_state))

    def over_sequences(self, noise: Any) -> None:
        """The returns take the place of the next values, so `transitions` has rewards of 0 and discounts of 1."""
        program, batch, algorithm = self.program, self.batch, self.algorithm
        steps, atoms = (
            TimeSteps(batch.offsets, batch.carry, batch.alive, batch.burn_in),
            self.online.network.config.head.atoms,
        )
        online = forward(program, self.online, [batch.obs], noise[0], steps)
        (valuing,) = selecting = forward(program, self.target, [batch.obs], noise[2], steps).values
        if algorithm.munchausen:
            program.add(clear, self.transitions.reward, 1, len(self.transitions.reward))
            munchausen.add_bonus(program, algorithm, self.transitions.reward, valuing, batch.legal, batch.action)
            value = munchausen.soft_value(program, algorithm, valuing, batch.legal, atoms)
        else:
            if algorithm.double:
                selecting = (
                    online if noise[1] is None else forward(program, self.online, [batch.obs], noise[1], steps)
                ).values
            value = td.value_of(program, valuing, td.best_actions(program, selecting[0], batch.legal), atoms)
        value = self._of_teams(value, batch.is_valued, batch.obs, batch.global_state)
        self._learn(online, sequences.returns(program, algorithm, batch, value))

    def over_candidates(self, stored: candidates.StoredLists, slots: Array, next_slots: Array) -> None:
        """`slots` and `next_slots` say which of the `stored` lists each transition starts from and leads to."""
        program, batch, rows, algorithm = self.program, self.batch, len(slots), self.algorithm
        next_value, selecting = None, self.online if algorithm.double else self.target
        if not algorithm.imitation:
            next_value = best_next_values(program, selecting, self.target, batch, stored, next_slots)
        torso, head = (Pass.over(program, self.online, rows) for _ in range(2))
        features = candidates.torso(torso, batch.obs)
        logged = candidates.logged_ids(program, stored, slots, batch.action.ravel())
        taken = candidates.head(head, features, logged, np.arange(rows))
        if next_value is None:
            program.add(clear, taken.delta.ravel(), *taken.delta.shape)
        else:
            self._slopes(taken.values, next_value, taken.delta)
        program.add(clear, features.padded_delta.ravel(), *features.padded_delta.shape)
        if weight := algorithm.penalty_weight:
            backward_with_cql(head, candidates.Lists(program, stored, slots), features, taken, self.transitions, weight)
        else:
            head.backward()
        torso.backward()

    def _next_value(self, selecting: list[Values], noise: Array | None) -> Array:
        """The online network selects the next action if `selecting` holds its values (van Hasselt et al., 2016)."""
        program, batch, atoms = self.program, self.batch, self.online.network.config.head.atoms
        if self.algorithm.munchausen:
            now, later = forward(program, self.target, [batch.obs, batch.next_obs], noise).values
            munchausen.add_bonus(program, self.algorithm, batch.reward.ravel(), now, batch.legal, batch.action)
            return munchausen.soft_value(program, self.algorithm, later, batch.next_legal, atoms)
        (valuing,) = forward(program, self.target, [batch.next_obs], noise).values
        best = td.best_actions(program, selecting[0] if selecting else valuing, batch.next_legal)
        return td.value_of(program, valuing, best, atoms)

    def _slopes(self, taken: Array, next_value: Array, out: Array | None = None) -> Array:
        slopes = floats(*taken.shape) if out is None else out
        kind, values = fused_kind(self.online.network), Activations(taken, slopes, taken.shape[1])
        kind.loss(self.program, values, next_value, self.transitions, self.algorithm.loss)
        return slopes

    def _learn(self, online: Forward, next_value: Array) -> None:
        """Adds the loss and the backward passes. Under a mixer, `next_value` is the team's."""
        program, batch, ((values, *_), outputs, passes) = self.program, self.batch, online
        taken = td.value_of(program, values, batch.action.ravel(), self.online.network.config.head.atoms)
        if self.online.network.mixer is None:
            if self.algorithm.reward_scale == "auto" and self.online.network.config.head.type != "quantile":
                self._weigh_by_gaps(values, taken)
            slopes = self._slopes(taken, next_value)
        else:
            run, agents = self._mixer_pass(self.online, taken)
            team = mix(run, agents, batch.alive, batch.obs, batch.global_state)
            self._slopes(team.values, next_value, team.delta)
            run.backward()
            slopes = agents.delta.reshape(-1, 1)
        program.add(clear, outputs.delta.ravel(), *outputs.delta.shape)
        td.value_of_backward(program, outputs.delta, values, batch.action.ravel(), slopes)
        for run in passes:
            run.backward()

    def _weigh_by_gaps(self, values: Values, taken: Array) -> None:
        program, given, close_gap = self.program, self.transitions, self.online.network.close_gap.numpy()
        best = td.value_of(program, values, td.best_actions(program, values, self.batch.legal), 1)
        weight = td.gap_weights(program, given.weight, taken, best, given.value_unit, close_gap)
        self.transitions = given._replace(weight=weight)

    def _of_teams(self, value: Array, alive: Array, obs: Array, global_state: Array | None) -> Array:
        """Mixes the target network's values, if there is a mixer."""
        if self.target.network.mixer is None:
            return value
        return mix(*self._mixer_pass(self.target, value), alive, obs, global_state).values

    def _mixer_pass(self, weights: Weights, value: Array) -> tuple[Pass, Activations]:
        teams, count = self.batch.obs.shape[:2]
        used = self.batch.offsets[-1:].reshape(()) if self.algorithm.sequence_length else teams
        run = Pass(self.program, weights, teams, used, used)
        return run, Activations(value.reshape(teams, count), floats(teams, count), count)
