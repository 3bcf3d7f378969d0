"""Puts passes, targets and losses together into the steps from a batch to its gradient, as `learners/loss.py` does."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rlrun.config.schema import AlgorithmConfig
from rlrun.data.dataset import Dataset
from rlrun.learners.fused import candidates, td
from rlrun.learners.fused.cql import backward_with_cql
from rlrun.learners.fused.mixers import mix
from rlrun.learners.fused.munchausen import munchausen_target
from rlrun.learners.fused.network import Values, forward
from rlrun.learners.fused.passes import Activations, Pass, Weights, clear
from rlrun.learners.fused.products import ProductProgram, floats
from rlrun.learners.fused.quantiles import quantile_loss
from rlrun.records import Array, Batch


@dataclass
class FusedLoss:
    """Adds the steps that write the gradient of `online`, and the errors and sums of `transitions`."""

    program: ProductProgram
    algorithm: AlgorithmConfig
    online: Weights
    target: Weights
    batch: Batch
    transitions: td.Transitions

    def over_actions(self, noise: Any) -> None:
        """`noise` has an entry for each pass: the online network's, its choice of the next action, and the target's."""
        program, batch, network = self.program, self.batch, self.online.network
        selects_online = self.algorithm.double and not self.algorithm.munchausen
        # Without noise, one pass of the online network serves both observations.
        observations = [batch.obs, batch.next_obs] if selects_online and noise[0] is None else [batch.obs]
        (values, *selecting), outputs, passes = forward(program, self.online, observations, noise[0])
        if selects_online and not selecting:
            selecting = forward(program, self.online, [batch.next_obs], noise[1]).values
        next_value = self._next_value(selecting, noise[2])
        taken = td.value_of(program, values, batch.action.ravel(), network.config.head.atoms)
        slopes = self._slopes(taken, next_value) if network.mixer is None else self._mixed_slopes(taken, next_value)
        program.add(clear, outputs.delta.ravel(), *outputs.delta.shape)
        td.value_of_backward(program, outputs.delta, values, batch.action.ravel(), slopes)
        for run in passes:
            run.backward()

    def over_candidates(self, dataset: Dataset) -> None:
        program, batch, rows = self.program, self.batch, len(self.batch.slot)
        valuing, entries = Pass.over(program, self.target, rows), np.arange(rows)
        next_features = selecting_features = candidates.torso(valuing, batch.next_obs)
        if self.algorithm.double:
            selecting_features = candidates.torso(Pass.over(program, self.online, rows), batch.next_obs)
        next_lists = candidates.Lists(program, dataset, batch.next_frame_indices[:, 0])
        best = next_lists.best_ids(self.online if self.algorithm.double else self.target, selecting_features)
        next_value = candidates.head(valuing, next_features, best, entries).values

        torso, head = (Pass.over(program, self.online, rows) for _ in range(2))
        features, logged = candidates.torso(torso, batch.obs), batch.action.ravel()
        taken = candidates.head(head, features, candidates.logged_ids(program, dataset, batch.slot, logged), entries)
        self._slopes(taken.values, next_value, taken.delta)
        program.add(clear, features.padded_delta.ravel(), *features.padded_delta.shape)
        if self.algorithm.cql:
            lists = candidates.Lists(program, dataset, batch.slot)
            backward_with_cql(head, lists, features, taken, self.transitions, self.algorithm.cql)
        else:
            head.backward()
        torso.backward()

    def _next_value(self, selecting: list[Values], noise: Array | None) -> Array:
        """The online network selects the next action if `selecting` holds its values (van Hasselt et al., 2016)."""
        program, batch, atoms = self.program, self.batch, self.online.network.config.head.atoms
        if self.algorithm.munchausen:
            now, later = forward(program, self.target, [batch.obs, batch.next_obs], noise).values
            return munchausen_target(program, self.algorithm, now, later, batch, atoms)
        (valuing,) = forward(program, self.target, [batch.next_obs], noise).values
        best = td.best_actions(program, selecting[0] if selecting else valuing, batch.next_legal)
        return td.value_of(program, valuing, best, atoms)

    def _slopes(self, taken: Array, next_value: Array, out: Array | None = None) -> Array:
        slopes = floats(*taken.shape) if out is None else out
        if self.online.network.config.head.type == "quantile":
            quantile_loss(self.program, slopes, taken, next_value, self.transitions)
        else:
            td.td_loss(self.program, slopes, taken, next_value, self.transitions, self.algorithm.loss == "huber")
        return slopes

    def _mixed_slopes(self, taken: Array, next_value: Array) -> Array:
        batch, (teams, count) = self.batch, self.batch.obs.shape[:2]
        assert batch.alive is not None and batch.next_alive is not None
        agents, next_agents = (
            Activations(own.reshape(teams, count), floats(teams, count), count) for own in (taken, next_value)
        )
        run, valuing = (Pass.over(self.program, weights, teams) for weights in (self.online, self.target))
        team = mix(run, agents, batch.alive, batch.obs, batch.global_state)
        next_team = mix(valuing, next_agents, batch.next_alive, batch.next_obs, batch.next_global_state)
        self._slopes(team.values, next_team.values, team.delta)
        run.backward()
        return agents.delta.reshape(-1, 1)
