"""The fused learner works in place on the buffers that the torch module's parameters view."""

from typing import Any, NamedTuple

import numpy as np

from rlrun.config.schema import AlgorithmConfig
from rlrun.kernels.compiled import step_kernel
from rlrun.kernels.program import variable
from rlrun.learners.fused import sequences
from rlrun.learners.fused.actions.build import States, batch_states
from rlrun.learners.fused.actions.fixed import MaskedStates
from rlrun.learners.fused.adam import apply_gradient, count_up
from rlrun.learners.fused.loss import FusedLoss
from rlrun.learners.fused.passes import Weights
from rlrun.learners.fused.products import ProductProgram, floats
from rlrun.learners.fused.values.kind import LossRows
from rlrun.learners.learner import Learner
from rlrun.networks.network import Network
from rlrun.networks.noise import noise_step
from rlrun.records import Array, Batch, SequenceBatch
from rlrun.replay.buffer import Replay
from rlrun.replay.rollouts import RolloutTransitions
from rlrun.replay.sampling import reprioritize_step
from rlrun.seeds import derive_key


class RoundVariables(NamedTuple):
    """What a learner's program reads. Each run adds 1 to `update`."""

    update: Array
    lr: Array
    beta: Array


class FusedLearner(Learner):
    """Takes only what `support.py` lists. Other Python threads run while it learns."""

    name = "fused"

    def __init__(
        self, network: Network, algorithm: AlgorithmConfig, replay: Replay, threads: int = 1, rounds: bool = False
    ) -> None:
        super().__init__(network, algorithm, ("mean_q", "cql") if algorithm.penalty_weight else ("mean_q",))
        self.variables = RoundVariables(variable(0), variable(0.0), variable(0.0))
        self._update, self._lr, self._beta = self.variables
        self._replay = replay
        self._threads = threads
        self._rounds = rounds
        self._batch = replay.empty_batch()
        self._build_program()

    def learn(self, count: int, lr: float, beta: float = 1.0) -> None:
        self.prepare_round(count, lr, beta)
        self._run(count)

    def prepare_round(self, count: int, lr: float, beta: float) -> None:
        """Sets the program's variables and counts the updates. The caller then runs `program` `count` times."""
        self._update[()] = self.updates
        self._lr[()] = lr
        self._beta[()] = beta
        self.updates += count

    def _build_program(self) -> None:
        self.program = program = ProductProgram(self._threads, self._rounds)
        network, replay, batch = self.network, self._replay, self._batch
        noise: Any = [None] * 3
        if network.noise_width:
            noise = floats(3, 1, network.noise_width)
            program.steps.append(noise_step(noise, derive_key(replay.sampling.key, "noise"), self._update))

        online = Weights(network, self.weights.numpy(), self.gradient.numpy())
        target = Weights(self.target_network, self.target_weights.numpy())
        target = target if self.algorithm.has_target_network else Weights(network, online.flat)
        rows = self._loss_rows(batch)
        loss = FusedLoss(program, self.algorithm, online, target, batch, rows, noise, self.alpha.numpy())
        if isinstance(replay, RolloutTransitions):
            self._add_returns(replay, loss)
        now, later = self._add_draw()
        if later is None:
            loss.over_sequences(now)
        elif isinstance(replay, RolloutTransitions):
            loss.over_returns(now)
        else:
            loss.over_transitions(now, later)

        if batch.weight is not None:
            errors = rows.errors.reshape(batch.reward.shape)
            errors = sequences.priorities(program, batch, errors) if replay.sequences else errors
            program.steps.append(reprioritize_step(replay.ring, replay.sampling, batch.slot, errors))
        apply_gradient(program, self, self._lr, self._update)
        if program.helpers:
            first, last = program.helpers.timing_steps()
            program.steps = [first, *program.steps, last]
        self._run = program.runner()

    def _add_returns(self, replay: RolloutTransitions, loss: FusedLoss) -> None:
        """Adds the steps that compute the returns of PQN's whole rollout, before the first update of a round."""
        program, batch = self.program, self._batch
        is_first, index = variable(), variable()
        program.add(_begin_round, is_first[None], index[None], self._update, replay.updates_a_round)
        with program.repeating(is_first):
            program.steps += replay.opening_steps()
            with program.repeating(replay.batches):
                program.steps += replay.next_state_steps(batch, index)
                next_value = loss.next_value(MaskedStates(batch.next_obs, batch.next_legal))
                program.steps.append(replay.keeping_step(batch, next_value))
                program.add(count_up, index[None])
            program.steps.append(replay.return_step())

    def _add_draw(self) -> tuple[States, States | None]:
        """Adds the steps that fill the batch. Gives its states, and for single transitions those that follow."""
        self.program.steps += self._replay.draw_steps(self._batch, self._update, self._beta, packs=True)
        return batch_states(self.program, self._replay, self._batch)

    def _loss_rows(self, batch: Batch | SequenceBatch) -> LossRows:
        """A team always has a step to learn from, and an independent learner has one where it acted."""
        ones = np.ones(batch.reward.size, np.float32)
        if isinstance(batch, SequenceBatch):
            reward, discount, is_valid = np.zeros_like(ones), ones, batch.is_learned.ravel()
        else:
            reward, discount = batch.reward.ravel(), batch.discount.ravel()
            is_valid = ones > 0 if batch.alive is None or self.network.mixer is not None else batch.alive.ravel()
        weight = ones if batch.weight is None else batch.weight.ravel()
        unit = self.network.value_unit.numpy()
        return LossRows(reward, discount, weight, is_valid, np.zeros_like(ones), self._sums.numpy(), unit)


@step_kernel
def _begin_round(is_first: Array, index: Array, update: int, updates_a_round: int) -> None:
    is_first[0] = update % updates_a_round == 0
    index[0] = 0
