"""Evaluates the weights during a run, and chooses the best ones at its end."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from time import perf_counter

from rlrun.evaluation.evaluator import DEFAULT_CAP
from rlrun.evaluation.selection.best import BestAndLast
from rlrun.evaluation.selection.judge import OutOfTimeError
from rlrun.evaluation.selection.shortlist import NO_SHORTLIST, Shortlist
from rlrun.records import RETURN_GROUPS, EvalResult, Notice, key_in
from rlrun.records.state import EvaluationState
from rlrun.store.run_folder import RunFolder
from rlrun.training.hooks.base import NOW, Due, Hook, RunContext, Timer
from rlrun.training.hooks.callbacks import CallbackHook
from rlrun.training.hooks.intervals import eval_interval
from rlrun.training.hooks.metrics import MetricsHook
from rlrun.training.sources.env import EnvSource

EVALUATIONS_SHARE = 0.4  # of a run's steps, under `eval.every: auto`
CHOOSING_SHARE = 0.06  # of `train.time_limit`, reserved for the race and the ratings
_NOTICEABLE_SECONDS = 5
_NO_TIME = "train.time_limit left no time for an episode with the last weights; `rlrun eval --last` judges them"
_NOT_REPEATED = (
    "after an evaluation, the same seed gave the training copy another episode, so evaluations change what is "
    "learned, and a resume is not exact"
)


@dataclass
class KeepBestHook(Hook):
    """Carries the best weights of earlier commands through one that evaluates nothing."""

    best: BestAndLast

    def start(self, folder: RunFolder, state: EvaluationState | None) -> None:
        if state and state["best"]["best_return"] is not None:  # `EstimateHook` restores its own choice.
            vars(self.best).update(state["best"])

    def state_dict(self) -> EvaluationState:
        return {**NO_SHORTLIST, "best": vars(self.best), "waits_since": None}


@dataclass
class EvaluationHook(KeepBestHook):
    """With a `lender`, an evaluation waits for the end of lane 0's episode and plays in the first lanes' copies.

    With `may_skip`, it leaves out evaluations that would take too many steps.
    """

    context: RunContext
    shortlist: Shortlist
    log: MetricsHook
    callbacks: CallbackHook
    lender: EnvSource | None
    may_skip: bool

    def __post_init__(self) -> None:
        self.timer = Timer(eval_interval(self.context.config))
        self.judge = self.shortlist.judge
        self._waits_since: int | None = None  # the step at which an unfinished evaluation fell due
        self._last_seconds = 0.0
        self.context.limits.reserve_seconds(self._closing_seconds)

    def start(self, folder: RunFolder, state: EvaluationState | None) -> None:
        super().start(folder, state)
        self._run_name = str(folder.as_given)
        if state:
            self.shortlist.load_state_dict(state)
            self._waits_since = state["waits_since"]
        self.context.limits.eval_return = self.shortlist.sure_return()

    def next_due(self) -> Due:
        """Inherited weights are evaluated before any update, and weights pretrained on logs at the first step."""
        config, agent = self.context.config, self.context.agent
        is_untouched = not (agent.counters.steps or agent.learner.updates) and self.best.last_step is None
        if self._waits_since is not None or (config.train.init_from and is_untouched):
            return NOW
        if self.timer.steps and not self.timer.restarted_at and config.data and config.data.pretrain_updates:
            return Due(1)
        return self.timer.due

    def run(self) -> None:
        step = self.context.steps
        if self._waits_since is None:
            if not self._is_affordable():
                return
            self._waits_since = step
        lender = self.lender
        is_in_use = lender and not lender.open_episodes.is_between_episodes
        if lender and is_in_use and step - self._waits_since < DEFAULT_CAP * lender.envs.count:
            return
        self.judge.reported |= self.context.agent.source.reported()
        # If a signal or the time limit cuts it short, it stays due, and a resume begins with it.
        with self.context.clock.timing("eval"), suppress(OutOfTimeError):
            started = perf_counter()
            self._report(self.shortlist.evaluate(step))
            self._last_seconds = perf_counter() - started
            self._waits_since = None
            self.context.limits.eval_return = self.shortlist.sure_return()
        self._return_lane()

    def finish(self) -> None:
        context = self.context
        if context.limits.stop.is_made():
            return
        self.judge.reported |= context.agent.source.reported()
        with context.clock.timing("eval"), suppress(OutOfTimeError):
            self.shortlist.close(
                context.steps,
                on_evaluation=partial(self._report, is_closing=True),
                on_race=self._announce_race,
                seconds_left=context.limits.seconds_to_close,
                mean_length=context.mean_episode_length,
            )
        if self.best.last_step != context.steps:
            context.warn(_NO_TIME)

    def state_dict(self) -> EvaluationState:
        return {**self.shortlist.state_dict(), "best": vars(self.best), "waits_since": self._waits_since}

    def evaluate_again(self) -> None:
        """Renews the return that `train.stop_at_return` goes by, and reports nothing."""
        with self.context.clock.timing("eval"), suppress(OutOfTimeError):
            self.shortlist.evaluate(self.context.steps)
        self.context.limits.eval_return = self.shortlist.sure_return()
        self._return_lane()

    def _is_affordable(self) -> bool:
        """Whether the evaluations, with this one and the closing one, stay within their share of the steps.

        Evaluations that may stop or steer the run can take as many steps as training does.
        """
        train = self.context.config.train
        step = self.context.steps
        if not self.may_skip or step <= 1:
            return True
        spent = self.shortlist.evaluated_steps
        cost = self.shortlist.evaluation_steps(self.context.mean_episode_length)
        if train.stop_at_return is not None or self.callbacks.listen_to("on_evaluation"):
            return cost <= self.timer.step_after(step) - step or spent + cost <= step
        leaves_room = not train.steps or spent + 2 * cost <= EVALUATIONS_SHARE * train.steps
        return not cost or (leaves_room and spent + cost <= EVALUATIONS_SHARE * step)

    def _closing_seconds(self) -> float:
        """Estimates the time of `finish` and of the ratings. Before any evaluation, it goes by training's speed."""
        steps = self.shortlist.evaluation_steps(self.context.mean_episode_length)
        evaluating = self._last_seconds or steps * self._seconds_a_step()
        choosing = CHOOSING_SHARE * self.context.limits.time_limit
        plays_on = self.judge.plays_games or (self.shortlist.expects_race and 2 * evaluating <= choosing)
        return evaluating + choosing if plays_on else evaluating

    def _seconds_a_step(self) -> float:
        spent = self.context.clock.spent
        return (spent["env"] + spent["act"]) / max(self.context.steps, 1)

    def _return_lane(self) -> None:
        if self.lender and self.judge.task:
            was_exact = self.lender.is_exact
            if not self.lender.restore_lanes(self.judge.task.config.num_envs) and was_exact:
                self.context.warn(_NOT_REPEATED)

    def _announce_race(self, budget: float) -> None:
        if budget * self._seconds_a_step() > _NOTICEABLE_SECONDS:
            text = f"choosing the best weights with up to {budget:,.0f} more steps of evaluation"
            self.context.listener(Notice(text))

    def _report(self, result: EvalResult, is_closing: bool = False) -> None:
        self.callbacks.notify("on_evaluation", vars(result) | {"run": self._run_name}, is_closing)
        for metric in ("return", "success", *self.context.config.log.info):
            if (value := result.value(metric)) is not None:
                self.log.record({f"eval_{metric}": value})
        if result.exploitability is not None:
            self.log.record({"eval_exploitability": result.exploitability})
        for group in RETURN_GROUPS:
            self.log.record({key_in(f"eval_{group}", name): own for name, own in (vars(result)[group] or {}).items()})


@dataclass
class StopCheckHook(Hook):
    """If a callback changes the task just as `train.stop_at_return` is reached, it must be reached there too."""

    evaluation: EvaluationHook

    def next_due(self) -> Due:
        is_reached = self.evaluation.context.limits.reached() == "return"
        return NOW if is_reached and not self.evaluation.shortlist.is_current else Due()

    def run(self) -> None:
        self.evaluation.evaluate_again()
