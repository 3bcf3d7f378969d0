"""The fused learner works in place on the buffers that the torch module's parameters view."""

import numpy as np

from rlrun.config.schema import AlgorithmConfig
from rlrun.kernels.program import variable
from rlrun.learners.fused import sequences
from rlrun.learners.fused.adam import apply_gradient
from rlrun.learners.fused.candidates import StoredLists
from rlrun.learners.fused.loss import FusedLoss
from rlrun.learners.fused.passes import Weights
from rlrun.learners.fused.products import ProductProgram, floats
from rlrun.learners.fused.td import Transitions
from rlrun.learners.learner import Learner
from rlrun.networks.network import Network
from rlrun.networks.noise import noise_step
from rlrun.records import Array, Batch, SequenceBatch
from rlrun.replay.buffer import Replay
from rlrun.replay.dataset import DatasetReplay
from rlrun.replay.sampling import reprioritize_step
from rlrun.seeds import derive_key


class FusedLearner(Learner):
    """Takes only what `support.py` lists. Other Python threads run while it learns."""

    name = "fused"

    def __init__(self, network: Network, algorithm: AlgorithmConfig, replay: Replay) -> None:
        super().__init__(network, algorithm, ("mean_q", "cql") if algorithm.penalty_weight else ("mean_q",))
        self._update, self._lr, self._beta = variable(0), variable(0.0), variable(0.0)
        self._replay, self._batch = replay, replay.empty_batch()
        self._build_program()

    def learn(self, count: int, lr: float, beta: float = 1.0) -> None:
        self.prepare_round(count, lr, beta)
        self._run(count)

    def prepare_round(self, count: int, lr: float, beta: float) -> None:
        """Sets the program's variables and counts the updates. The caller then runs `program` `count` times."""
        self._update[()], self._lr[()], self._beta[()] = self.updates, lr, beta
        self.updates += count

    def _build_program(self) -> None:
        self.program = program = ProductProgram()
        network, replay, batch = self.network, self._replay, self._batch
        lists, noise = self._add_draw(), floats(3, 1, network.noise_width)
        if network.noise_width:
            program.steps.append(noise_step(noise, derive_key(replay.sampling.key, "noise"), self._update))

        online = Weights(network, self.weights.numpy(), self.gradient.numpy())
        target, transitions = Weights(self.target_network, self.target_weights.numpy()), self._transitions(batch)
        loss = FusedLoss(program, self.algorithm, online, target, batch, transitions)
        if lists:
            loss.over_candidates(*lists)
        else:
            add_loss = loss.over_sequences if replay.sequences else loss.over_actions
            add_loss(noise if network.noise_width else [None] * 3)

        if batch.weight is not None:
            errors = transitions.errors.reshape(batch.reward.shape)
            errors = sequences.priorities(program, batch, errors) if replay.sequences else errors
            program.steps.append(reprioritize_step(replay.ring, replay.sampling, batch.slot, errors))
        apply_gradient(program, self, self._lr, self._update)
        self._run = program.runner()

    def _add_draw(self) -> tuple[StoredLists, Array, Array] | None:
        """Adds the steps that fill the batch. For ids, it gives what `FusedLoss.over_candidates` takes."""
        replay, batch = self._replay, self._batch
        self.program.steps += replay.draw_steps(batch, self._update, self._beta, packs=True)
        if not isinstance(replay, DatasetReplay):
            return None
        stored = StoredLists(replay.dataset.ids.view(np.int64), replay.dataset.offsets)
        return stored, batch.slot, batch.next_frame_indices[:, 0]

    def _transitions(self, batch: Batch | SequenceBatch) -> Transitions:
        """A team always has a step to learn from, and an independent learner has one where it acted."""
        ones = np.ones(batch.reward.size, np.float32)
        if isinstance(batch, SequenceBatch):
            reward, discount, is_valid = np.zeros_like(ones), ones, batch.is_learned.ravel()
        else:
            reward, discount = batch.reward.ravel(), batch.discount.ravel()
            is_valid = ones > 0 if batch.alive is None or self.network.mixer is not None else batch.alive.ravel()
        weight, unit = ones if batch.weight is None else batch.weight.ravel(), self.network.value_unit.numpy()
        return Transitions(reward, discount, weight, is_valid, np.zeros_like(ones), self._sums.numpy(), unit)
