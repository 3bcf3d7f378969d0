"""Evaluations during a run, and the best weights that they found."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import msgspec

from rlrun.config.schema import Config
from rlrun.learners.learner import Learner
from rlrun.learners.torch_learner import deciding_with
from rlrun.policy.weights import network_from, snapshot
from rlrun.records import State
from rlrun.training.evaluation import Evaluator

STREAM = "selection"


class Selection:
    def __init__(self, config: Config, learner: Learner, closers: ExitStack) -> None:
        self._config, self._network = config, learner.network
        self._evaluator = None
        if config.eval.episodes:
            self._evaluator = Evaluator(config, learner.network, learner.deciding, config.seed, STREAM)
            self._evaluator.open(closers)
        self.best: State | None = None
        self.best_return: float | None = None
        self.best_step: int | None = None
        self.last_return: float | None = None
        self.last_step: int | None = None

    def evaluate(self, step: int, stage: int, should_stop: Callable[[], bool]) -> float | None:
        """None where evaluation is off or was stopped."""
        if self._evaluator is None:
            return None
        self._evaluator.stage = stage
        if (value := self._evaluator.judge(should_stop)) is None:
            return None
        self.last_return, self.last_step = value, step
        # The later one wins a tie, and rounding in an exact return breaks none.
        if self.best_return is None or value > self.best_return or math.isclose(value, self.best_return, rel_tol=1e-12):
            self.best, self.best_return, self.best_step = snapshot(self._network), value, step
        return value

    def state(self) -> State:
        names = ("best", "best_return", "best_step", "last_return", "last_step")
        return {"judged_by": self._judged_by(), "found": {name: getattr(self, name) for name in names}}

    def restore(self, state: State, stage: int) -> None:
        vars(self).update(state["found"])
        if self.best is not None and self._evaluator is not None and state["judged_by"] != self._judged_by():
            # A return under other settings cannot be compared with the coming ones.
            network = network_from(self.best)
            evaluator = Evaluator(self._config, network, partial(deciding_with, network), self._config.seed, STREAM)
            evaluator.stage = stage
            with ExitStack() as closers:
                evaluator.open(closers)
                self.best_return, self.last_return, self.last_step = evaluator.judge(lambda: False), None, None

    def _judged_by(self) -> str:
        return msgspec.json.encode(msgspec.structs.replace(self._config.eval, every=None)).decode()
