"""Evaluations during a run: by real returns, which choose the best weights, and from a data set, which do not."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from time import perf_counter

import msgspec

from rlrun.acting.actor import MakeSelector
from rlrun.config.schema import Config
from rlrun.envs.probes.drift import require_sound
from rlrun.envs.probes.sides import opposing_agents
from rlrun.envs.registry import open_task
from rlrun.envs.task import Task
from rlrun.errors import RlrunError
from rlrun.evaluation.calls import CallFilter
from rlrun.evaluation.evaluator import DEFAULT_CAP, open_eval_task
from rlrun.evaluation.judge import Judge, OutOfTimeError
from rlrun.evaluation.selection import Selection
from rlrun.evaluation.validation import Validation
from rlrun.networks.network import Network
from rlrun.records import EvalResult, Listener, Notice, StateDict
from rlrun.spaces.inputs import InputLayout
from rlrun.training.agent import Agent
from rlrun.training.env_source import EnvSource
from rlrun.training.hooks.base import Due, Hook, RunView
from rlrun.training.hooks.intervals import eval_interval

EVALUATIONS_SHARE = 0.4  # of a run's steps, under `eval.every: auto`
CHOOSING_SHARE = 0.06  # of `train.time_limit`, which is kept for the race or the play-off, and the ratings
_NOTICEABLE_SECONDS = 5
_SHARES = "so evaluation uses the training copy between its episodes, as with `eval.shared_env: true`"
_OPPOSED = (
    "{} and {} play against each other, so the team's return cannot choose the best weights, and the last are taken; "
    "eval.metric or eval.scorer can choose by a figure of your own"
)
_NO_TIME = "train.time_limit left no time for an episode with the last weights; `rlrun eval --last` judges them"
_NOT_REPEATED = (
    "after an evaluation, the same seed gave the training copy another episode, so evaluations change what is "
    "learned, and a resume is not exact"
)


class EvaluationHook(Hook):
    """An evaluation in the training copy waits until lane 0's episode has ended, and then begins its next one again.

    With `has_callbacks`, each evaluation plays episodes, since a callback may read them or change the task.
    """

    def __init__(
        self,
        agent: Agent,
        selector_for: Callable[[Network], MakeSelector],
        closers: ExitStack,
        listener: Listener,
        has_callbacks: bool = False,
    ) -> None:
        config, self._selection = agent.config, None
        self._lender: EnvSource | None = None
        self._waits_since: int | None = None
        self._always_plays = config.has_env and bool(has_callbacks or config.log.info or config.eval.metric != "return")
        self._calls = CallFilter(config, closers, listener)
        self._seconds = 0.0  # that the last evaluation took
        self._own_task: Task | None = None
        self.takes_last = False
        """Whether the return is a sum over opposing sides, which says nothing of how well they play."""
        self.second_copy: Task | None = None
        if config.eval.episodes and config.can_be_judged:
            task = self._choose_task(agent, closers, listener)
            self._own_task = task if config.eval.env else None
            is_summed = config.network.mixer == "none" and config.eval.metric == "return" and not config.eval.scorer
            if task and is_summed and (pair := opposing_agents(task)):
                self.takes_last = True
                listener(Notice(_OPPOSED.format(*pair)))
            judge = Judge(config, task, agent.learner.network, selector_for, self._always_plays)
            self._selection = Selection(config, judge, self.takes_last)
        self.every_steps = eval_interval(config) if self._selection else None

    @property
    def judge(self) -> Judge | None:
        return self._selection.judge if self._selection else None

    def require_sound_env(self) -> None:
        """Refuses an `eval.env` that no new run may use."""
        if self._own_task:
            require_sound(self._own_task, "eval.")

    def start(self, view: RunView, state: StateDict | None) -> None:
        if state and state["best"]["best_return"] is not None:  # A choice by estimates is `EstimateHook`'s to keep.
            vars(view.best).update({"best_metric": state["best"]["best_return"]} | state["best"])
        if self._selection:
            self._selection.judge.should_stop = view.limits.stop.is_made
            self._selection.judge.is_out_of_time = view.limits.is_overdue
            self._selection.judge.calls = lambda: self._calls.taken(view.agent.calls)
            view.limits.keep_seconds("evaluation", partial(self._closing_seconds, view, self._selection))
            self._selection.start(view.best, state)
            view.limits.eval_return = self._selection.sure_return()
        self._waits_since = state.get("waits_since") if state and self._selection else None

    def plan(self, view: RunView) -> None:
        """Inherited weights are judged before any update, and weights that logs have pretrained at the first step."""
        super().plan(view)
        config = view.agent.config
        if self._selection and not view.steps:
            if config.train.init_from and view.best.last_step is None and not view.agent.learner.updates:
                self._due = Due(0)
            elif self.every_steps and config.data and config.data.pretrain_updates:
                self._due = Due(1)

    def next_due(self, view: RunView) -> Due:
        return super().next_due(view) if self._waits_since is None else Due(view.steps)

    def run(self, view: RunView) -> None:
        if self._waits_since is None and not self._is_affordable(view):
            return
        if self._lender and not self._lender.open_episodes.is_between_episodes:
            self._waits_since = view.steps if self._waits_since is None else self._waits_since
            if view.steps - self._waits_since < DEFAULT_CAP * self._lender.envs.count:
                return
        self._waits_since = self._waits_since or view.steps  # It stays due until `_evaluate` has finished it.
        view.clock.timed("eval", self._evaluate)(view)
        self._give_back(view)

    def finish(self, view: RunView) -> None:
        if not view.limits.stop.is_made():
            view.clock.timed("eval", self._close)(view)

    def judge_stop_again(self, view: RunView) -> None:
        """A return that was reached just before a callback changed the task must be reached in the new one too."""
        if self._selection and not self._selection.is_current and view.limits.reached() == "return":
            with suppress(OutOfTimeError):
                self._selection.evaluate(view.steps)
            view.limits.eval_return = self._selection.sure_return()
            self._give_back(view)

    def state_dict(self, view: RunView) -> StateDict:
        state = self._selection.state_dict() if self._selection else {"judged_by": ""}
        return state | {"best": vars(view.best), "waits_since": self._waits_since}

    def _choose_task(self, agent: Agent, closers: ExitStack, listener: Listener) -> Task | None:
        """Builds a copy for evaluation only if it plays, and if the training copy cannot or should not serve."""
        config, source, lanes = agent.config, agent.source, min(agent.config.eval.num_envs, agent.config.eval.episodes)
        is_scored = config.eval.scorer and not self._always_plays
        if config.eval.env or (config.env.api in ("atari", "turn-based") and not is_scored):
            return open_eval_task(config, closers, listener, lanes)
        if is_scored or not isinstance(source, EnvSource):
            return None
        own, is_exact = source.task.first_lane(), source.task.model and agent.learner.network.layout == InputLayout()
        is_exact = is_exact and not self._always_plays
        if lanes > 1 and not is_exact:
            return open_eval_task(config, closers, listener, lanes)
        if is_exact or config.env.stepping != "each":  # Nothing plays, or training leaves its first copy idle.
            return own
        if not config.eval.shared_env:
            here, with_state = msgspec.structs.replace(config.env, workers=0), own.spec.state_width > 0
            try:
                second = open_task(here, config.seed, closers, listener, with_state)
                self.second_copy = second.first_lane().resumed_from(own.spec).encoded_as(own.spec)
            except RlrunError as error:
                listener(Notice(f"a second copy cannot be built ({error}), {_SHARES}"))
            else:
                return self.second_copy
        self._lender = source
        return own

    def _is_affordable(self, view: RunView) -> bool:
        """`auto` skips an evaluation that would take them all past their share of the steps, with the closing one.

        Those that may stop or steer the run can take as many steps as it does.
        """
        config, step = view.agent.config, view.steps
        if not self._selection or config.eval.every != "auto" or config.is_offline or step <= 1:
            return True
        spent, cost = self._selection.evaluated, _expected_steps(view, self._selection)
        if config.train.stop_at_return is not None or "on_evaluation" in view.callback_methods:
            return cost <= self.step_after(step) - step or spent + cost <= step
        leaves_room = not config.train.steps or spent + 2 * cost <= EVALUATIONS_SHARE * config.train.steps
        return not cost or (leaves_room and spent + cost <= EVALUATIONS_SHARE * step)

    def _closing_seconds(self, view: RunView, selection: Selection) -> float:
        """Until an evaluation has been timed, training's speed stands in."""
        evaluating = self._seconds or _expected_steps(view, selection) * _seconds_a_step(view)
        choosing = CHOOSING_SHARE * view.limits.time_limit
        plays_on = view.agent.config.env.takes_turns or (selection.may_play_on and 2 * evaluating <= choosing)
        return evaluating + plays_on * choosing

    def _give_back(self, view: RunView) -> None:
        was_exact = self._lender and self._lender.is_exact
        if self._lender and not self._lender.take_back_first_lane() and was_exact:
            view.listener(Notice(_NOT_REPEATED, is_warning=True))

    def _evaluate(self, view: RunView) -> None:
        """A signal or the time limit cuts it short. The evaluation then stays due, so a resume begins with it."""
        if selection := self._prepared(view):
            with suppress(OutOfTimeError):
                started = perf_counter()
                self._report(view, selection.evaluate(view.steps))
                self._seconds, self._waits_since = perf_counter() - started, None
                view.limits.eval_return = selection.sure_return()

    def _close(self, view: RunView) -> None:
        if selection := self._prepared(view):
            report = partial(self._report, view, is_closing=True)
            announce = partial(self._announce_race, view)
            with suppress(OutOfTimeError):
                selection.close(view.steps, report, announce, view.limits.seconds_to_close, _mean_length(view))
            if view.best.last_step != view.steps:
                view.listener(Notice(_NO_TIME, is_warning=True))

    def _prepared(self, view: RunView) -> Selection | None:
        if self._selection:
            self._selection.judge.stage = view.agent.stage
            if isinstance(source := view.agent.source, EnvSource):
                self._selection.judge.reported |= source.returns.reported()
        return self._selection

    def _announce_race(self, view: RunView, budget: float) -> None:
        if budget * _seconds_a_step(view) > _NOTICEABLE_SECONDS:
            view.listener(Notice(f"choosing the best weights with up to {budget:,.0f} more steps of evaluation"))

    def _report(self, view: RunView, result: EvalResult, is_closing: bool = False) -> None:
        view.tell("on_evaluation", vars(result) | {"run": str(view.folder.as_given)}, is_closing)
        for metric in ("return", "success", *view.agent.config.log.info):
            if (value := result.value(metric)) is not None:
                view.new_metrics[f"eval_{metric}"] = value


def _expected_steps(view: RunView, selection: Selection) -> float:
    """Gives an evaluation's steps if its episodes are as long as training's."""
    return selection.judge.evaluation_steps(_mean_length(view))


def _mean_length(view: RunView) -> float:
    return view.steps / max(view.agent.counters.episodes, 1)


def _seconds_a_step(view: RunView) -> float:
    return (view.clock.spent["env"] + view.clock.spent["act"]) / max(view.steps, 1)


class ValidationHook(Hook):
    def __init__(self, config: Config, validation: Validation) -> None:
        self._validation, self._measured_at = validation, -1
        self.every_steps = eval_interval(config) if config.eval.episodes else None

    def run(self, view: RunView) -> None:
        view.clock.timed("eval", self._measure)(view)

    def finish(self, view: RunView) -> None:
        if self._measured_at != view.steps:
            self.run(view)

    def _measure(self, view: RunView) -> None:
        view.validation, self._measured_at = self._validation.measure(), view.steps
        view.new_metrics |= view.validation
