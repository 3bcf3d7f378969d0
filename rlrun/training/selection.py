"""Evaluations during a run, and the best weights that they found."""

import math
from collections.abc import Callable
from contextlib import ExitStack

import msgspec

from rlrun.config.schema import Config
from rlrun.learners.learner import Learner
from rlrun.networks.network import Network
from rlrun.policy.weights import network_from, snapshot
from rlrun.records import StateDict
from rlrun.training.actor import Deciding
from rlrun.training.evaluation import Evaluator, users_score

STREAM = "selection"


Judge = Callable[[int, Callable[[], bool]], float | None]
"""Takes the curriculum's stage and a test of whether to stop. None if it stopped."""


def _open_judge(config: Config, network: Network, closers: ExitStack, deciding: Deciding | None = None) -> Judge | None:
    """None where evaluation is off, or has nothing to go by. The loss is never a judge."""
    if not (config.eval.episodes and config.can_be_judged):
        return None
    evaluator = Evaluator(config, network, config.seed, STREAM, deciding) if config.has_env else None
    if score := users_score(config.eval.scorer):
        return lambda *_: score(network)
    assert evaluator is not None
    evaluator.open(closers)

    def judge(stage: int, should_stop: Callable[[], bool]) -> float | None:
        evaluator.stage = stage
        return evaluator.mean_return(should_stop)

    return judge


class Selection:
    def __init__(self, config: Config, learner: Learner, closers: ExitStack) -> None:
        self._config, self._network = config, learner.network
        self._judge = _open_judge(config, learner.network, closers, learner.deciding)
        self.best: StateDict | None = None
        self.best_return: float | None = None
        self.best_step: int | None = None
        self.last_return: float | None = None
        self.last_step: int | None = None

    def evaluate(self, step: int, stage: int, should_stop: Callable[[], bool]) -> float | None:
        """None where evaluation is off or was stopped."""
        if self._judge is None or (value := self._judge(stage, should_stop)) is None:
            return None
        self.last_return, self.last_step = value, step
        # The later one wins a tie, and rounding in an exact return breaks none.
        if self.best_return is None or value > self.best_return or math.isclose(value, self.best_return, rel_tol=1e-12):
            self.best, self.best_return, self.best_step = snapshot(self._network), value, step
        return value

    def state(self) -> StateDict:
        names = ("best", "best_return", "best_step", "last_return", "last_step")
        return {"judged_by": self._judged_by(), "found": {name: getattr(self, name) for name in names}}

    def restore(self, state: StateDict, stage: int) -> None:
        vars(self).update(state["found"])
        if self.best is not None and state["judged_by"] != self._judged_by():
            # A return under other settings cannot be compared with the coming ones.
            with ExitStack() as closers:
                if judge := _open_judge(self._config, network_from(self.best), closers):
                    self.best_return, self.last_return, self.last_step = judge(stage, lambda: False), None, None

    def _judged_by(self) -> str:
        return msgspec.json.encode(msgspec.structs.replace(self._config.eval, every=None)).decode()
