"""Keeps the best few weights from a run's evaluations, and makes the final choice among them."""

from collections.abc import Callable
from dataclasses import dataclass

import msgspec
import numpy as np

from rlrun.config.schema import Config, EvalConfig
from rlrun.errors import ConfigError
from rlrun.evaluation.selection.baseline import random_baseline
from rlrun.evaluation.selection.best import BestAndLast, ScoredWeights, ranked
from rlrun.evaluation.selection.choice import Choice, choose_best, choose_strongest, confirm_return
from rlrun.evaluation.selection.judge import Judge, OutOfTimeError
from rlrun.records import EvalResult
from rlrun.records.state import ShortlistState

SIZE = 5
CONTESTS_SHARE = 0.3  # of the time that is left. Two policies play at half the speed, and the ratings follow.
NO_SHORTLIST = ShortlistState(
    judged_by="", calls=0, shortlist={}, settled=[], sure_return=None, spent=0, evaluated=0.0, reported=[]
)


@dataclass
class Shortlist:
    """Holds the best `SIZE` weights, any inherited ones and the newest, and keeps `best` up to date.

    The final choice leaves the list unchanged, so a resumed run chooses as an unbroken one does. After the settings or
    a callback have changed the task, the next evaluation scores the leader and the inherited weights again.

    With `takes_last`, the newest weights are the best whatever their results.
    """

    config: Config
    judge: Judge
    best: BestAndLast
    takes_last: bool

    def __post_init__(self) -> None:
        self._settings = self.config.eval
        self._judged_by = _settings_text(self.config)
        self._entries: list[ScoredWeights] = []
        self._scored_under = self._task
        self._settled: list[object] = []  # the step and the task of a final choice
        self._sure_return: float | None = None
        self._confirming_steps = 0
        self._cut_short: tuple[list[ScoredWeights], EvalResult] | None = None
        self.evaluated_steps = 0.0
        """The steps of the regular evaluations."""

    def state_dict(self) -> ShortlistState:
        # Without a race or inherited weights only the leader matters, and `best` holds that.
        entries = self._entries if self._settings.extra_share or self.config.train.init_from else []
        return {
            "judged_by": self._scored_under[0],
            "calls": self._scored_under[1],
            "shortlist": {str(place): vars(one) for place, one in enumerate(entries)},
            "settled": self._settled,
            "sure_return": self._sure_return,
            "spent": self._confirming_steps,
            "evaluated": self.evaluated_steps,
            "reported": sorted(self.judge.reported),
        }

    def load_state_dict(self, state: ShortlistState) -> None:
        """Call this after `best` has been restored."""
        best = self.best
        self._scored_under = (state["judged_by"], state["calls"])
        self._entries = [ScoredWeights(**one) for one in state["shortlist"].values()]
        self._settled = state["settled"]
        self._sure_return = state["sure_return"]
        self._confirming_steps = state["spent"]
        self.evaluated_steps = state["evaluated"]
        self.judge.reported.update(state["reported"])
        has_same_settings = state["judged_by"] == self._judged_by
        # A list that was saved and is empty stays empty: `best` then comes from a closing evaluation.
        was_saved = self._settings.extra_share and has_same_settings
        if not (self._entries or was_saved) and best.weights is not None and best.best_step is not None:
            value, endings = best.best_metric, best.best_endings
            self._entries = [
                ScoredWeights(
                    best.best_step,
                    best.weights,
                    value,
                    best.best_return,
                    endings=endings,
                    side_returns=best.side_returns,
                    exploitability=best.best_exploitability,
                )
            ]
        if not has_same_settings:
            best.last_return = best.last_step = None

    @property
    def is_current(self) -> bool:
        """Whether the entries were scored on the task as it is now."""
        return self._scored_under == self._task

    @property
    def expects_race(self) -> bool:
        return bool(self._settings.extra_share) and any(one.varies for one in self._entries)

    def evaluation_steps(self, mean_length: float) -> float:
        return self.judge.evaluation_steps(mean_length)

    def sure_return(self) -> float | None:
        """Gives the latest return if it is reliable enough to end the run under `train.stop_at_return`."""
        return self._sure_return if self.is_current else None

    def evaluate(self, step: int) -> EvalResult:
        """Evaluates the current weights. If a signal or the time limit interrupts it, the list is unchanged."""
        settings = self._settings
        entries, result = self._cut_short = self._with_current_weights(step)
        if 0 < result.episodes < settings.episodes:
            raise OutOfTimeError
        is_played = result.exact_return is None and result.score is None
        is_noisy = settings.extra_share and is_played and (result.std_return or any(one.varies for one in entries))
        enough = self.config.train.stop_at_return
        confirmed = None
        if is_noisy and enough is not None and result.mean_return >= enough:
            confirmed, self._confirming_steps = confirm_return(
                entries[-1], enough, self.judge, settings.episodes, settings.extra_share * step, self._confirming_steps
            )
        sure = confirmed if is_noisy else entries[-1]
        self._keep(entries, sure.mean_return if sure else None)
        self._cut_short = None
        self.evaluated_steps += (result.mean_length or 0) * result.episodes
        self._report(Choice(ranked(entries)[0], entries[-1]))
        if confirmed and settings.metric == "return":
            self._settle(Choice(confirmed, confirmed), step)
        return result

    def close(
        self,
        step: int,
        on_evaluation: Callable[[EvalResult], None],
        on_race: Callable[[float], None],
        seconds_left: Callable[[], float],
        mean_length: float,
    ) -> None:
        """Makes the final choice. If time runs out, the best evaluation stands.

        Args:
            on_evaluation: gets the closing evaluation, if this step had none.
            on_race: gets the budget of a race in steps, before it begins.
            mean_length: the mean length of the training episodes.
        """
        if self._settled == [step, *self._task]:
            return
        share = self._settings.extra_share
        entries = self._entries
        is_new = self.best.last_step != step
        if is_new or not self.is_current or (share and entries[-1].step != step):
            entries, result = self._cut_short or self._with_current_weights(step)
            self._report(Choice(ranked(entries)[0], entries[-1]))
            if is_new:
                on_evaluation(result)
            if not share:
                self._keep(entries, entries[-1].mean_return)
        if self._cut_short or self.best.best_exploitability is not None or self._keeps_only(entries[-1]):
            return
        is_contest = bool(share) and self.judge.plays_contests
        budget = (share or EvalConfig().extra_share) * step  # Random play is measured even without a race.
        if not is_contest:
            # Many lanes train far faster than evaluation plays, so there a race at most doubles evaluation's steps.
            budget = min(budget, max(budget / self.config.env.num_envs, self.evaluated_steps)) - self._confirming_steps
        budget -= self._play_at_random(entries, min(budget, self.judge.steps_within(seconds_left())), mean_length)
        budget = min(budget, self.judge.steps_within(seconds_left() * (CONTESTS_SHARE if is_contest else 1)))
        if share:
            if len(entries) > 1 and any(one.varies for one in entries):
                on_race(budget)
            choose = choose_strongest if is_contest else choose_best
            self._settle(choose(entries, self.judge, self._settings.episodes, budget), step)

    @property
    def _task(self) -> tuple[str, int]:
        """Identifies the task by the evaluation's settings and the number of the callbacks' calls."""
        return self._judged_by, len(self.judge.calls())

    def _with_current_weights(self, step: int) -> tuple[list[ScoredWeights], EvalResult]:
        """Evaluates the current weights, and gives a new list with those as its last entry."""
        newest, result = self.judge.evaluate(step)
        self._require_metric(result)
        keeps_one = self._keeps_only(newest)
        size = SIZE if self._settings.extra_share else 1
        earlier = ranked(one for one in self._entries if one.step != step and not keeps_one)
        earlier = earlier[:size] + [one for one in earlier[size:] if one.is_inherited]
        if earlier and not self.is_current:
            # If the leader's results are unchanged, so is the task. Otherwise the others' results no longer count.
            again, _ = self.judge.evaluate(earlier[0].step, earlier[0].weights)
            then, now = (np.array([one.mean_return, one.mean_length, *one.values]) for one in (earlier[0], again))
            if not np.array_equal(then, now, equal_nan=True):
                earlier = [again, *(self.judge.evaluate(0, one.weights)[0] for one in earlier[1:] if one.is_inherited)]
        return [*earlier, newest], result

    def _keeps_only(self, newest: ScoredWeights) -> bool:
        return self.takes_last or (newest.exploitability is None and self.judge.trusts_last)

    def _play_at_random(self, entries: list[ScoredWeights], budget: float, mean_length: float) -> int:
        """Measures the diagnosis's baseline, and gives the steps used. A strong opponent would make it meaningless."""
        settings = self._settings
        self.best.random_play = ()
        is_comparable = settings.metric in ("return", "success") and settings.opponent in ("auto", "random")
        if settings.scorer or not is_comparable:
            return 0
        steps_each = self.judge.evaluation_steps(mean_length) / settings.episodes
        baseline, spent = random_baseline(self.judge, ranked(entries)[0], budget, steps_each)
        self.best.random_play = baseline or ()
        return spent

    def _require_metric(self, result: EvalResult) -> None:
        metric = self._settings.metric
        if metric != "return" and metric not in self.judge.reported and result.capped < result.episodes:
            key = "is_success" if metric == "success" else metric
            problem = f"no episode has had {key!r} in the info of its last step"
            raise ConfigError("eval.metric", f"{problem}; report it at every episode's end, or set eval.metric=return")

    def _keep(self, entries: list[ScoredWeights], sure_return: float | None) -> None:
        self._entries = entries
        self._scored_under = self._task
        self._sure_return = sure_return

    def _report(self, choice: Choice) -> None:
        self.best.set_best(choice.best)
        self.best.set_last(choice.last)

    def _settle(self, choice: Choice, step: int) -> None:
        self._report(choice)
        self._settled = [step, *self._task]


def _settings_text(config: Config) -> str:
    """Gives the settings that can change an evaluation's results, as JSON."""
    settings = msgspec.structs.asdict(config.eval) | {"every": None}
    del settings["shared_env"], settings["num_envs"]
    if not config.env.takes_turns:
        del settings["opponent"]
    return msgspec.json.encode(msgspec.to_builtins(settings), order="sorted").decode()
