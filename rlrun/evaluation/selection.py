"""Chooses a run's best weights from its evaluations."""

from collections.abc import Callable

import msgspec
import numpy as np

from rlrun.config.schema import Config, EvalConfig
from rlrun.errors import ConfigError
from rlrun.evaluation.baseline import random_baseline
from rlrun.evaluation.best import BestModelTracker, Candidate, Choice, ranked
from rlrun.evaluation.judge import Judge, OutOfTimeError
from rlrun.evaluation.play_off import choose_by_play_off
from rlrun.evaluation.race import choose_best, confirm_return
from rlrun.records import EvalResult, StateDict

SHORTLIST = 5
PLAY_OFFS_SHARE = 0.3  # of the time that is left. Two policies play at half the speed, and the ratings follow.


class Selection:
    """Keeps a shortlist of the best few weights and the newest, which race at the run's end under `eval.extra_share`.

    Inherited weights never leave it. The shortlist is left as it is by the end of a run, so a run that goes on chooses
    as an unbroken one would. Once the settings or a callback's calls have changed the task, the next evaluation judges
    the leader and any inherited weights anew.
    """

    def __init__(self, config: Config, judge: Judge, takes_last: bool = False) -> None:
        """With `takes_last`, the figures choose nothing, and the newest weights are the best."""
        self._takes_last = takes_last
        self.judge, self._settings, self._enough_return = judge, config.eval, config.train.stop_at_return
        settings = msgspec.structs.asdict(config.eval) | {"every": None}
        del settings["shared_env"], settings["num_envs"]  # The episodes are the same in any copy.
        if not config.env.takes_turns:
            del settings["opponent"]
        if not settings["extra_share"] and settings["metric"] == "return":  # Older checkpoints lack the two.
            del settings["extra_share"], settings["metric"]
        self._judged_by = msgspec.json.encode(settings).decode()
        self._shortlist: list[Candidate] = []
        self._listed_under: list[object] = self._task  # the settings and the calls behind the shortlist's figures
        self._settled: list[object] = []  # the step, the settings and the calls of a final choice
        self._sure_return: float | None = None
        self._spent = 0  # steps on confirming `train.stop_at_return`
        self._lanes = config.env.num_envs
        self._saves_shortlist = bool(config.eval.extra_share or config.train.init_from)  # The one best is saved anyway.
        self._cut_short: tuple[list[Candidate], EvalResult] | None = None
        self.evaluated = 0.0
        """The steps of the regular evaluations."""

    def start(self, best: BestModelTracker, state: StateDict | None) -> None:
        self._best = best
        if not state:
            return
        self._listed_under, self._settled = [state["judged_by"], state.get("calls", 0)], state.get("settled", [])
        self._sure_return, self._spent = state.get("sure_return", best.last_return), state.get("spent", 0)
        self._shortlist = [Candidate(**one) for one in state.get("shortlist", {}).values()]
        # Where a shortlist is saved, an empty one means that only a closing evaluation has chosen.
        was_saved = self._settings.extra_share and state["judged_by"] == self._judged_by
        if not (self._shortlist or was_saved) and best.weights is not None and best.best_step is not None:
            self._shortlist = [
                Candidate(best.best_step, best.weights, best.best_metric, best.best_return, endings=best.best_endings)
            ]
        self.evaluated = state.get("evaluated", 0.0)
        self.judge.reported.update(state.get("reported", ()))
        if state["judged_by"] != self._judged_by:
            best.last_return = best.last_step = None

    def state_dict(self) -> StateDict:
        shortlist = self._shortlist if self._saves_shortlist else []
        return {
            "judged_by": self._listed_under[0],
            "calls": self._listed_under[1],
            "shortlist": {str(place): vars(one) for place, one in enumerate(shortlist)},
            "settled": self._settled,
            "sure_return": self._sure_return,
            "spent": self._spent,
            "evaluated": self.evaluated,
            "reported": sorted(self.judge.reported),
        }

    def sure_return(self) -> float | None:
        """Gives the latest return if it may end the run under `train.stop_at_return`."""
        return self._sure_return if self.is_current else None

    def evaluate(self, step: int) -> EvalResult:
        """Evaluates the current weights. If it is stopped or runs out of time, it has changed nothing."""
        shortlist, result = self._cut_short = self._with_current_weights(step)
        if 0 < result.episodes < self._settings.episodes:
            raise OutOfTimeError
        newest, settings, confirmed = shortlist[-1], self._settings, None
        is_noisy = settings.extra_share and (result.std_return or any(one.varies for one in shortlist))
        if not is_noisy or result.exact_return is not None or result.score is not None:
            self._sure_return = newest.mean_return
        else:
            if self._enough_return is not None and result.mean_return >= self._enough_return:
                confirmed, self._spent = confirm_return(
                    newest, self._enough_return, self.judge, settings.episodes, settings.extra_share * step, self._spent
                )
            self._sure_return = confirmed.mean_return if confirmed else None
        self._shortlist, self._listed_under = shortlist, self._task
        self._cut_short = None
        self.evaluated += (result.mean_length or 0) * result.episodes
        self._note(shortlist)
        if confirmed and settings.metric == "return":
            self._settle(Choice(confirmed, confirmed), step)
        return result

    def close(
        self,
        step: int,
        report: Callable[[EvalResult], None],
        announce: Callable[[float], None],
        seconds_left: Callable[[], float],
        mean_length: float,
    ) -> None:
        """Makes the final choice. It reports an evaluation if this step had none, and announces a race's budget.

        `mean_length` is that of training's episodes. If time runs out, the best evaluation stands.
        """
        if self._settled == [step, *self._task]:
            return
        share, shortlist, is_new = self._settings.extra_share, self._shortlist, self._best.last_step != step
        if is_new or not self.is_current or (share and shortlist[-1].step != step):
            shortlist, result = self._cut_short or self._with_current_weights(step)
            self._note(shortlist)
            if is_new:
                report(result)
            if not share:
                self._shortlist, self._listed_under = shortlist, self._task
                self._sure_return = self._best.last_return
        if self._cut_short or self._takes_last:
            return
        # Random play is measured even where `eval.extra_share` allows no race.
        budget = (share or EvalConfig().extra_share) * step
        if not (is_contest := bool(share) and self.judge.plays_contests):
            # Many lanes may train far faster than evaluation plays, so there a race at most doubles evaluation's work.
            budget = min(budget, max(budget / self._lanes, self.evaluated)) - self._spent
        budget -= self._play_at_random(shortlist, min(budget, self.judge.steps_within(seconds_left())), mean_length)
        budget = min(budget, self.judge.steps_within(seconds_left() * (PLAY_OFFS_SHARE if is_contest else 1)))
        if is_contest:
            self._settle(choose_by_play_off(shortlist, self.judge, self._settings.episodes, budget), step)
        elif share:
            if len(shortlist) > 1 and any(one.varies for one in shortlist):
                announce(budget)
            self._settle(choose_best(shortlist, self.judge, self._settings.episodes, budget), step)

    @property
    def may_play_on(self) -> bool:
        """Whether the run's end is likely to bring further episodes."""
        return bool(self._settings.extra_share) and any(one.varies for one in self._shortlist)

    @property
    def _task(self) -> list[object]:
        return [self._judged_by, len(self.judge.calls())]

    @property
    def is_current(self) -> bool:
        return self._listed_under == self._task

    def _with_current_weights(self, step: int) -> tuple[list[Candidate], EvalResult]:
        """Gives the shortlist as it would be with the current weights, which come last."""
        newest, result = self.judge.evaluate(step)
        self._require_metric(result)
        size = SHORTLIST if self._settings.extra_share else 1
        earlier = ranked(one for one in self._shortlist if one.step != step and not self._takes_last)
        earlier = earlier[:size] + [one for one in earlier[size:] if one.is_inherited]
        if earlier and not self.is_current:
            # If the leader does just as it did, the task is the same. Otherwise the others' figures are void.
            before, (again, _) = earlier[0], self.judge.evaluate(earlier[0].step, earlier[0].weights)
            then, now = (np.array([one.mean_return, one.mean_length, *one.values]) for one in (before, again))
            if not np.array_equal(then, now, equal_nan=True):
                inherited = (self.judge.evaluate(0, one.weights)[0] for one in earlier[1:] if one.is_inherited)
                earlier = [again, *inherited]
        return [*earlier, newest], result

    def _play_at_random(self, shortlist: list[Candidate], budget: float, mean_length: float) -> int:
        """Gives the steps that it took. Against a strong opponent it is no yardstick, since good bots lose too."""
        settings, self._best.random_play = self._settings, ()
        if (
            settings.scorer
            or settings.metric not in ("return", "success")
            or settings.opponent not in ("auto", "random")
        ):
            return 0
        steps_each = self.judge.evaluation_steps(mean_length) / settings.episodes
        baseline, spent = random_baseline(self.judge, ranked(shortlist)[0], budget, steps_each)
        self._best.random_play = baseline or ()
        return spent

    def _require_metric(self, result: EvalResult) -> None:
        metric = self._settings.metric
        if metric != "return" and metric not in self.judge.reported and result.capped < result.episodes:
            key = "is_success" if metric == "success" else metric
            problem = f"no episode has had {key!r} in the info of its last step"
            raise ConfigError("eval.metric", f"{problem}; report it at every episode's end, or set eval.metric=return")

    def _note(self, shortlist: list[Candidate]) -> None:
        self._best.note_last(shortlist[-1])
        self._best.choose(ranked(shortlist)[0])

    def _settle(self, choice: Choice, step: int) -> None:
        self._best.choose(choice.best)
        self._best.note_last(choice.last)
        self._settled = [step, *self._task]
