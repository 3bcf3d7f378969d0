"""Puts passes, targets and losses together into the steps from a batch to its gradient, as `learners/loss.py` does."""

from dataclasses import dataclass
from typing import Any

from rlrun.config.schema import AlgorithmConfig
from rlrun.kernels.compiled import step_kernel
from rlrun.learners.fused import sequences
from rlrun.learners.fused.actions.base import ActionValues
from rlrun.learners.fused.actions.build import States, action_values
from rlrun.learners.fused.actions.cql import add_cql
from rlrun.learners.fused.mixers import mix
from rlrun.learners.fused.network import TimeSteps
from rlrun.learners.fused.passes import ONE, Activations, Pass, Weights, clear
from rlrun.learners.fused.products import ProductProgram, floats
from rlrun.learners.fused.values.build import fused_kind
from rlrun.learners.fused.values.kind import LossRows
from rlrun.learners.loss import weighs_by_gaps
from rlrun.records import Array


@dataclass
class FusedLoss:
    """Adds the steps that write the gradient of `online`, and the errors and sums of `rows`."""

    program: ProductProgram
    algorithm: AlgorithmConfig
    online: Weights
    target: Weights
    batch: Any
    """A `Batch`, or for `over_sequences` a packed `SequenceBatch`."""
    rows: LossRows
    noise: Any
    """For three passes: the online network's, its choice of the next action, and the target network's."""
    alpha: Array
    """Munchausen's, as a variable."""

    def over_transitions(self, now: States, later: States) -> None:
        program, batch, algorithm = self.program, self.batch, self.algorithm
        noise, selecting_noise, target_noise = self.noise
        # Without noise, one pass of the online network serves both states.
        states = [now, later] if self._selects_online and noise is None else [now]
        learned, *selecting = action_values(program, self.online, states, noise)
        if algorithm.imitation:
            self._learn(learned, None)
            return
        if self._selects_online and not selecting:
            selecting = action_values(program, self.online, [later], selecting_noise)
        if algorithm.munchausen:
            before, valuing = action_values(program, self.target, [now, later], target_noise)
            self._add_bonus(batch.reward.reshape(-1, 1), before)
        else:
            (valuing,) = action_values(program, self.target, [later], target_noise)
        next_value = self._bootstrap(selecting[0] if selecting else valuing, valuing)
        self._learn(learned, self._of_teams(next_value, batch.next_alive, batch.next_obs, batch.next_global_state))

    def over_returns(self, now: States) -> None:
        """Learns from PQN's transitions, whose `reward` is the whole return."""
        (learned,) = action_values(self.program, self.online, [now], self.noise[0])
        self._learn(learned, floats(len(self.rows.reward), 1))

    def next_value(self, later: States) -> Array:
        """Gives the values that those returns are computed from, shaped like the batch's `reward`."""
        batch = self.batch
        (valuing,) = action_values(self.program, self.target, [later], None)
        value = self._bootstrap(valuing, valuing)
        value = self._of_teams(value, batch.next_alive, batch.next_obs, batch.next_global_state)
        return value.reshape(batch.reward.shape)

    def over_sequences(self, states: States) -> None:
        """The returns take the place of the next values, so `rows` has rewards of 0 and discounts of 1."""
        program, batch = self.program, self.batch
        noise, selecting_noise, target_noise = self.noise
        steps = TimeSteps(batch.offsets, batch.carry, batch.alive, batch.burn_in)
        (learned,) = action_values(program, self.online, [states], noise, steps)
        valuing = learned
        if self.algorithm.has_target_network or noise is not None:
            (valuing,) = action_values(program, self.target, [states], target_noise, steps)
        selecting = learned if self._selects_online else valuing
        if self._selects_online and noise is not None:
            (selecting,) = action_values(program, self.online, [states], selecting_noise, steps)
        value = self._of_teams(self._bootstrap(selecting, valuing), batch.is_valued, batch.obs, batch.global_state)
        returns = sequences.returns(program, self.algorithm, batch, value)
        if self.algorithm.munchausen:
            self._add_bonus(returns, valuing)
        self._learn(learned, returns)

    @property
    def _selects_online(self) -> bool:
        """Whether the online network selects the next action (van Hasselt et al., 2016)."""
        return self.algorithm.double and not self.algorithm.munchausen

    def _bootstrap(self, selecting: ActionValues, valuing: ActionValues) -> Array:
        """Gives samples of each state's return, `[entries, samples]`."""
        if self.algorithm.munchausen:
            return valuing.soft_value(self.algorithm.munchausen_tau)
        return valuing.gather(selecting.best())

    def _add_bonus(self, rewards: Array, target: ActionValues) -> None:
        batch, tau, floor = self.batch, float(self.algorithm.munchausen_tau), float(self.algorithm.munchausen_floor)
        if self.target.network.mixer is None:
            self.program.add(_add_bonus, rewards, target.log_chance(batch.action, tau), self.alpha, tau, floor)
            return
        own = (target.gather(batch.action), target.soft_value(tau))
        taken, soft = (self._of_teams(values, batch.alive, batch.obs, batch.global_state).ravel() for values in own)
        self.program.add(_subtract, taken, soft)
        self.program.add(_add_bonus, rewards, taken, self.alpha, 1.0, floor)

    def _learn(self, learned: ActionValues, next_value: Array | None) -> None:
        """Adds the loss and the backward passes. `next_value` is the team's under a mixer, and None for imitation."""
        program, batch, network, rows = self.program, self.batch, self.online.network, self.rows
        taken = learned.taken(batch.action)
        if weighs_by_gaps(self.algorithm, network) and learned.values_all_at_once:
            best, weight = learned.gather(learned.best()), floats(len(rows.weight))
            program.add(_weigh_by_gaps, weight, rows, taken.values.ravel(), best.ravel(), network.close_gap.numpy())
            rows = rows._replace(weight=weight)
        if next_value is None:
            program.add(clear, taken.delta.ravel(), *taken.delta.shape)
        elif network.mixer is None:
            fused_kind(network).loss(program, taken, next_value, rows, self.algorithm.loss)
        else:
            run = self._mixer_pass(self.online)
            team = mix(run, taken, batch.alive, batch.obs, batch.global_state)
            fused_kind(network).loss(program, team, next_value, rows, self.algorithm.loss)
            run.backward()
        if self.algorithm.penalty_weight:
            add_cql(learned, rows.weight, rows.sums, self.algorithm.penalty_weight)
        learned.backward()

    def _of_teams(self, value: Array, alive: Array, obs: Array, global_state: Array | None) -> Array:
        """Mixes the target network's values, if there is a mixer."""
        if self.target.network.mixer is None:
            return value
        agents = Activations(value, floats(*value.shape), 1)
        return mix(self._mixer_pass(self.target), agents, alive, obs, global_state).values

    def _mixer_pass(self, weights: Weights) -> Pass:
        teams = len(self.batch.obs)
        in_use = self.batch.offsets[-1:].reshape(()) if self.algorithm.sequence_length else teams
        return Pass(self.program, weights, teams, in_use, in_use)


@step_kernel
def _subtract(values: Array, others: Array) -> None:
    for entry in range(len(values)):
        values[entry] -= others[entry]


@step_kernel
def _add_bonus(rewards: Array, log_chance: Array, alpha: float, tau: float, floor: float) -> None:
    for entry in range(len(rewards)):
        scaled = tau * log_chance[entry]
        for column in range(rewards.shape[1]):
            rewards[entry, column] += alpha * (floor if scaled < floor else scaled)


@step_kernel
def _weigh_by_gaps(weight: Array, rows: LossRows, taken: Array, best: Array, close_gap: Array) -> None:
    for entry in range(len(taken)):
        gap = (best[entry] - taken[entry]) * rows.value_unit[0]
        share = close_gap[0] / gap if gap > close_gap[0] else ONE
        weight[entry] = rows.weight[entry] * share * share * share
