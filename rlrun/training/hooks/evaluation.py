"""Evaluations during a run: by real returns, which choose the best weights, and from a data set, which do not."""

from contextlib import ExitStack

import msgspec

from rlrun.acting.actor import MakeSelector
from rlrun.config.schema import Config
from rlrun.envs.registry import open_task
from rlrun.envs.task import Task
from rlrun.errors import RlrunError
from rlrun.evaluation.evaluator import DEFAULT_CAP, open_eval_task, open_judge
from rlrun.evaluation.validation import Validation
from rlrun.policy.weights import network_from
from rlrun.records import Listener, Notice, StateDict
from rlrun.spaces.inputs import InputLayout
from rlrun.stopping import Stopped
from rlrun.training.agent import Agent
from rlrun.training.env_source import EnvSource
from rlrun.training.hooks.base import Due, Hook, RunView

_SHARES = "so evaluation uses the training copy between its episodes, as with `eval.shared_env: true`"
_NOT_REPEATED = (
    "after an evaluation, the same seed gave the training copy another episode, so evaluations change what is "
    "learned, and a resume is not exact"
)


class EvaluationHook(Hook):
    """An evaluation in the training copy waits until lane 0's episode has ended, and then begins its next one again."""

    def __init__(self, agent: Agent, make_selector: MakeSelector, closers: ExitStack, listener: Listener) -> None:
        config, self._judge, self._task = agent.config, None, None
        self._lender: EnvSource | None = None
        self._waits_since: int | None = None
        self.second_copy: Task | None = None
        if config.eval.episodes and config.can_be_judged:
            self._task = self._choose_task(agent, closers, listener)
            self._judge = open_judge(config, self._task, agent.learner.network, make_selector)
        settings = msgspec.structs.asdict(config.eval) | {"every": None}
        del settings["shared_env"], settings["num_envs"]  # The episodes are the same in any copy.
        self._judged_by = msgspec.json.encode(settings).decode()
        self.every_steps = agent.config.eval.every if self._judge else None

    def start(self, view: RunView, state: StateDict | None) -> None:
        best = view.best
        if state:
            vars(best).update(state["best"])
        # A return under other settings cannot be compared with the coming ones.
        if self._judge and state and best.weights is not None and state["judged_by"] != self._judged_by:
            judge = open_judge(view.agent.config, self._task, network_from(best.weights))
            best.best_return, best.last_return, best.last_step = judge(view.agent.stage, lambda: False), None, None
            self._give_back(view)
        view.limits.eval_return = best.last_return
        self._waits_since = state.get("waits_since") if state and self._lender else None

    def next_due(self, view: RunView) -> Due:
        return super().next_due(view) if self._waits_since is None else Due(view.steps)

    def run(self, view: RunView) -> None:
        if self._lender and not self._lender.open_episodes.is_between_episodes:
            self._waits_since = view.steps if self._waits_since is None else self._waits_since
            if view.steps - self._waits_since < DEFAULT_CAP * self._lender.envs.count:
                return
        view.clock.timed("eval", self._evaluate)(view)
        self._waits_since = None
        self._give_back(view)

    def finish(self, view: RunView) -> None:
        if view.best.last_step != view.steps and not view.limits.stop.is_made():
            view.clock.timed("eval", self._evaluate)(view)

    def state_dict(self, view: RunView) -> StateDict:
        return {"judged_by": self._judged_by, "best": vars(view.best), "waits_since": self._waits_since}

    def _choose_task(self, agent: Agent, closers: ExitStack, listener: Listener) -> Task | None:
        """Builds a copy for evaluation only if it plays, and if the training copy cannot or should not serve."""
        config, source, lanes = agent.config, agent.source, min(agent.config.eval.num_envs, agent.config.eval.episodes)
        if config.eval.env or (config.env.api == "atari" and not config.eval.scorer):
            return open_eval_task(config, closers, listener, lanes)
        if config.eval.scorer or not isinstance(source, EnvSource):
            return None
        own, is_exact = source.task.first_lane(), source.task.model and agent.learner.network.layout == InputLayout()
        if lanes > 1 and not is_exact:
            return open_eval_task(config, closers, listener, lanes)
        if is_exact or config.env.stepping != "each":  # Nothing plays, or training leaves its first copy idle.
            return own
        if not config.eval.shared_env:
            here, with_state = msgspec.structs.replace(config.env, workers=0), own.spec.state_width > 0
            try:
                self.second_copy = open_task(here, config.seed, closers, listener, with_state).first_lane()
            except RlrunError as error:
                listener(Notice(f"a second copy cannot be built ({error}), {_SHARES}"))
            else:
                return self.second_copy
        self._lender = source
        return own

    def _give_back(self, view: RunView) -> None:
        was_exact = self._lender and self._lender.is_exact
        if self._lender and not self._lender.take_back_first_lane() and was_exact:
            view.listener(Notice(_NOT_REPEATED, is_warning=True))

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
