"""Evaluations during a run: by real returns, which choose the best weights, and from a data set, which do not."""

from contextlib import ExitStack

import msgspec

from rlrun.acting.actor import MakeSelector
from rlrun.config.schema import Config
from rlrun.evaluation.evaluator import open_judge
from rlrun.evaluation.validation import Validation
from rlrun.policy.weights import network_from
from rlrun.records import StateDict
from rlrun.stopping import Stopped
from rlrun.training.agent import Agent
from rlrun.training.hooks.base import Hook, RunView


class EvaluationHook(Hook):
    def __init__(self, agent: Agent, make_selector: MakeSelector, closers: ExitStack) -> None:
        self._judge = open_judge(agent.config, agent.learner.network, closers, make_selector)
        self._judged_by = msgspec.json.encode(msgspec.structs.replace(agent.config.eval, every=None)).decode()
        self.every_steps = agent.config.eval.every if self._judge else None

    def start(self, view: RunView, state: StateDict | None) -> None:
        best = view.best
        if state:
            vars(best).update(state["best"])
        # A return under other settings cannot be compared with the coming ones.
        if state and best.weights is not None and state["judged_by"] != self._judged_by:
            with ExitStack() as closers:
                if judge := open_judge(view.agent.config, network_from(best.weights), closers):
                    best.best_return, best.last_return, best.last_step = (
                        judge(view.agent.stage, lambda: False),
                        None,
                        None,
                    )
        view.limits.eval_return = best.last_return

    def run(self, view: RunView) -> None:
        view.clock.timed("eval", self._evaluate)(view)

    def finish(self, view: RunView) -> None:
        if view.best.last_step != view.steps and not view.limits.stop.is_made():
            self.run(view)

    def state_dict(self, view: RunView) -> StateDict:
        return {"judged_by": self._judged_by, "best": vars(view.best)}

    def _evaluate(self, view: RunView) -> None:
        if self._judge is None:
            return
        if (value := self._judge(view.agent.stage, view.limits.stop.is_made)) is None:
            raise Stopped  # this evaluation stays due, so a resume begins with it
        view.best.record(view.agent.learner.network, value, view.steps)
        view.limits.eval_return = view.new_metrics["eval_return"] = value


class ValidationHook(Hook):
    def __init__(self, config: Config, validation: Validation) -> None:
        self._validation, self._measured_at = validation, -1
        self.every_steps = config.eval.every if config.eval.episodes else None

    def run(self, view: RunView) -> None:
        view.clock.timed("eval", self._measure)(view)

    def finish(self, view: RunView) -> None:
        if self._measured_at != view.steps:
            self.run(view)

    def _measure(self, view: RunView) -> None:
        view.validation, self._measured_at = self._validation.measure(), view.steps
        view.new_metrics |= view.validation
