"""The fused learner works in place on the buffers that the torch module's parameters view."""

from typing import Any

import numpy as np

from rlrun.config.schema import AlgorithmConfig
from rlrun.kernels.program import variable
from rlrun.learners.fused import sequences
from rlrun.learners.fused.actions.build import States, batch_states
from rlrun.learners.fused.adam import apply_gradient
from rlrun.learners.fused.loss import FusedLoss
from rlrun.learners.fused.passes import Weights
from rlrun.learners.fused.products import ProductProgram, floats
from rlrun.learners.fused.values.kind import LossRows
from rlrun.learners.learner import Learner
from rlrun.networks.network import Network
from rlrun.networks.noise import noise_step
from rlrun.records import Batch, SequenceBatch
from rlrun.replay.buffer import Replay
from rlrun.replay.sampling import reprioritize_step
from rlrun.seeds import derive_key


class FusedLearner(Learner):
    """Takes only what `support.py` lists. Other Python threads run while it learns."""

    name = "fused"

    def __init__(self, network: Network, algorithm: AlgorithmConfig, replay: Replay) -> None:
        super().__init__(network, algorithm, ("mean_q", "cql") if algorithm.penalty_weight else ("mean_q",))
        self._update = variable(0)
        self._lr = variable(0.0)
        self._beta = variable(0.0)
        self._replay = replay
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
        self.program = program = ProductProgram()
        network, replay, batch = self.network, self._replay, self._batch
        now, later = self._add_draw()
        noise: Any = [None] * 3
        if network.noise_width:
            noise = floats(3, 1, network.noise_width)
            program.steps.append(noise_step(noise, derive_key(replay.sampling.key, "noise"), self._update))

        online = Weights(network, self.weights.numpy(), self.gradient.numpy())
        target = Weights(self.target_network, self.target_weights.numpy())
        rows = self._loss_rows(batch)
        loss = FusedLoss(program, self.algorithm, online, target, batch, rows, noise)
        if later is None:
            loss.over_sequences(now)
        else:
            loss.over_transitions(now, later)

        if batch.weight is not None:
            errors = rows.errors.reshape(batch.reward.shape)
            errors = sequences.priorities(program, batch, errors) if replay.sequences else errors
            program.steps.append(reprioritize_step(replay.ring, replay.sampling, batch.slot, errors))
        apply_gradient(program, self, self._lr, self._update)
        self._run = program.runner()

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
