"""Chooses the form of the fused learner that a replay needs."""

from rlrun.config.schema import AlgorithmConfig
from rlrun.learners.fused.actions.build import States, batch_states
from rlrun.learners.fused.id_lists import FusedListLearner
from rlrun.learners.fused.learner import FusedLearner
from rlrun.networks.network import Network
from rlrun.replay.buffer import LiveReplay, Replay


def fused_learner(
    network: Network, algorithm: AlgorithmConfig, replay: Replay, threads: int, rounds: bool
) -> FusedLearner:
    if replay.has_lists and isinstance(replay, LiveReplay):
        return FusedListLearner(network, algorithm, replay, threads)
    return (FusedGoalLearner if replay.goals else FusedLearner)(network, algorithm, replay, threads, rounds)


class FusedGoalLearner(FusedLearner):
    """Draws each batch from Python, where the environment judges its new goals."""

    def learn(self, count: int, lr: float, beta: float = 1.0) -> None:
        for _ in range(count):
            self._replay.sample(self.updates, beta, out=self._batch)
            super().learn(1, lr, beta)

    def _add_draw(self) -> tuple[States, States | None]:
        return batch_states(self.program, self._replay, self._batch)
