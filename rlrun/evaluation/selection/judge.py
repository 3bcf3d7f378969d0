"""Evaluates a run's current weights, and earlier ones, while it trains."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from time import perf_counter

import msgspec

from rlrun.acting.actor import MakeSelector
from rlrun.actions.sets import best_legal
from rlrun.config.schema import Config
from rlrun.envs.calls import EnvCall
from rlrun.envs.task import Task
from rlrun.evaluation.build import evaluator_class
from rlrun.evaluation.evaluator import Episode, Evaluator, result_of, users_score
from rlrun.evaluation.games.evaluator import Duel, GameEvaluator
from rlrun.evaluation.games.players import PolicyPlayer
from rlrun.evaluation.games.table import Player, RandomPlayer
from rlrun.evaluation.loops import share_never_ending
from rlrun.evaluation.selection.best import Endings, ScoredWeights, mean_and_error
from rlrun.networks.network import Network
from rlrun.policy.weights import snapshot
from rlrun.records import EvalResult, StateDict
from rlrun.seeds import derive_key, global_seed
from rlrun.system.generators import keeping_generators


class OutOfTimeError(Exception):
    """`train.time_limit` has cut the playing short. `played` has the episodes that had ended."""

    played: tuple[Episode, ...] = ()


@dataclass
class Judge:
    """Needs a task, or `eval.scorer`. It leaves the global random generators as it found them.

    Args:
        selector_for: gives the fastest way to the greedy actions of `network` or of a copy of it.
        always_plays: whether episodes are played even where a scorer or an exact return gives the value.
        stage: gives the stage of the environment's curriculum.
        calls: gives the callbacks' calls that apply to evaluation.
        check_stop: is called at each step, and raises to end the playing.
    """

    config: Config
    task: Task | None
    network: Network
    selector_for: Callable[[Network], MakeSelector]
    always_plays: bool
    stage: Callable[[], int]
    calls: Callable[[], list[EnvCall]]
    check_stop: Callable[[], None]

    def __post_init__(self) -> None:
        self._score = users_score(self.config.eval.scorer)
        self._evaluator = self._open(self.network, self.config)
        self.reported: set[str] = set()
        """Which of `success` and the keys of `log.info` any episode has reported."""
        self._steps_played = 0
        self._seconds_played = 0.0

    def evaluate(self, step: int, weights: StateDict | None = None) -> tuple[ScoredWeights, EvalResult]:
        """Evaluates these weights or the current ones, always on the same episodes, or on as many as time allows."""
        network, evaluator = self._holding(weights)
        with self._own_generators():
            score = self._score(network) if self._score else None
        exact = evaluator.exact_return() if evaluator else None
        value = exact if score is None else score
        weights = weights or snapshot(network)
        if evaluator and (value is None or self.always_plays):
            try:
                played = self._play(evaluator, range(self.config.eval.episodes))
            except OutOfTimeError as error:
                if not (played := list(error.played)):
                    raise
            result = replace(self._result_of(played), exact_return=exact, score=score)
            if value is None or self.config.eval.metric != "return":
                scored = self._scored(step, weights, played, self.config.eval.metric)
                result = replace(result, exploitability=evaluator.exploitability(is_training=True))
                return replace(scored, exploitability=result.exploitability if self._is_free else None), result
        else:
            result = EvalResult("", "", 0, value or 0.0, None, None, 0, [], exact_return=exact, score=score)
        return ScoredWeights(step, weights, value, value), result

    def play(self, one: ScoredWeights, numbers: range, metric: str | None = None) -> ScoredWeights:
        """Scores the weights anew on these episodes, by `metric` or else by `eval.metric`."""
        _, evaluator = self._holding(one.weights)
        assert evaluator
        return self._scored(one.step, one.weights, self._play(evaluator, numbers), metric or self.config.eval.metric)

    def play_at_random(self, numbers: range) -> list[Episode]:
        return self._play(self._at_random, numbers)

    def exact_random_return(self) -> float | None:
        return self._at_random.exact_return() if self.is_exact else None

    def evaluation_steps(self, mean_length: float) -> float:
        """Gives the steps that an evaluation takes if its episodes have this length."""
        if not self._evaluator or ((self._score or self.is_exact) and not self.always_plays):
            return 0
        return self.config.eval.episodes * min(mean_length, self._evaluator.horizon)

    def steps_within(self, seconds: float) -> float:
        """Gives how many steps can be played in this time, at the speed so far."""
        return seconds * self._steps_played / self._seconds_played if self._steps_played else math.inf

    @property
    def plays_games(self) -> bool:
        return self.network.task.takes_turns

    @property
    def plays_contests(self) -> bool:
        """Whether the task is a turn-based game with winners, in which weights can play against each other."""
        _, evaluator = self._holding(None)
        with self._own_generators():
            return isinstance(evaluator, GameEvaluator) and not self._score and not evaluator.is_cooperative()

    @property
    def trusts_last(self) -> bool:
        """Whether the newest weights are the best. Mixed moves settle, and what beats a weak player is exploitable."""
        return self.config.mixes_moves and self._is_free and self.plays_contests

    @property
    def _is_free(self) -> bool:
        """Whether the config leaves it to rlrun how weights are compared."""
        settings = self.config.eval
        return (settings.opponent, settings.metric, settings.scorer) == ("auto", "return", None)

    @property
    def games_a_deal(self) -> int:
        """The games that `duel` plays for each deal."""
        seats = len(self.network.task.members)
        return seats if seats == 2 else 2 * seats

    def duel(
        self,
        one: StateDict | None,
        other: StateDict | None,
        deals: range,
        seconds: float = math.inf,
        deals_for_wins: int = 0,
    ) -> Duel:
        """Plays two sets of weights against each other, as `GameEvaluator.duel` does. None stands for random play."""

        def player(weights: StateDict | None) -> Player:
            return RandomPlayer() if weights is None else PolicyPlayer(self._copy_with(weights))

        _, evaluator = self._holding(None)
        assert isinstance(evaluator, GameEvaluator)
        with self._own_generators():
            return evaluator.duel(player(one), player(other), deals, self.check_stop, seconds, deals_for_wins)

    @property
    def is_exact(self) -> bool:
        """Whether the returns come from a transition table."""
        return bool(not self._score and self._evaluator and self._evaluator.is_exact and not self.calls())

    def optimal_return(self) -> float | None:
        return self._evaluator.optimal_return() if self._evaluator else None

    def share_never_ending(self, weights: StateDict) -> float:
        """Gives the share of the episodes in which these weights cannot terminate. It needs `is_exact`."""
        assert self.task and self.task.model
        model = self.task.model
        q = Evaluator(self.config, self.task, self._copy_with(weights), self.config.seed, "selection").q_table()
        return 0.0 if self.config.eval.epsilon else share_never_ending(model, best_legal(q, model.legal))

    def _scored(self, step: int, weights: StateDict, played: list[Episode], metric: str) -> ScoredWeights:
        result = self._result_of(played)
        return ScoredWeights(
            step,
            weights,
            value=result.value(metric),
            mean_return=result.mean_return,
            values=[episode.value(metric) for episode in played],
            mean_length=result.mean_length or 0,
            endings=_endings_of(played),
            error=mean_and_error(result.returns)[1] if len(played) > 1 else None,
            side_returns=result.side_returns,
        )

    def _play(self, evaluator: Evaluator, numbers: range) -> list[Episode]:
        played: list[Episode] = []
        started = perf_counter()
        try:
            with self._own_generators(*[numbers.start] * bool(numbers.start)):
                for episode in evaluator.episodes(numbers, self.check_stop):
                    played.append(episode)
        except OutOfTimeError as error:
            error.played = tuple(played)
            raise
        finally:
            self.reported.update(*(episode.info for episode in played))
            self._steps_played += sum(len(episode.actions) for episode in played)
            self._seconds_played += perf_counter() - started
        return played

    def _result_of(self, played: list[Episode]) -> EvalResult:
        return result_of(played, self.config.log.info, expects_success="success" in self.reported)

    def _holding(self, weights: StateDict | None) -> tuple[Network, Evaluator | None]:
        """Gives a network with these weights or the current ones, and its evaluator for the task as it is now."""
        network, evaluator = (self.network, self._evaluator) if weights is None else self._spare
        if weights is not None:
            network.load_arrays(weights["weights"])
        return network, evaluator and self._up_to_date(evaluator)

    def _up_to_date(self, evaluator: Evaluator) -> Evaluator:
        evaluator.stage = self.stage()
        evaluator.calls = self.calls()
        return evaluator

    def _copy_with(self, weights: StateDict) -> Network:
        network = deepcopy(self.network).requires_grad_(False)
        network.load_arrays(weights["weights"])
        return network

    @cached_property
    def _spare(self) -> tuple[Network, Evaluator | None]:
        """A second network for earlier weights, so that an interruption cannot leave them in the learner."""
        network = deepcopy(self.network).requires_grad_(False)
        return network, self._open(network, self.config)

    @cached_property
    def _at_random(self) -> Evaluator:
        """An evaluator that always explores. It is opened at the run's end, for the task as it is by then."""
        settings = msgspec.structs.replace(self.config.eval, epsilon=1.0)
        evaluator = self._open(self.network, msgspec.structs.replace(self.config, eval=settings))
        assert evaluator
        return self._up_to_date(evaluator)

    def _open(self, network: Network, config: Config) -> Evaluator | None:
        if self.task is None:
            return None
        kind = evaluator_class(self.task)
        evaluator = kind(config, self.task, network, config.seed, "selection", self.selector_for(network))
        if isinstance(evaluator, GameEvaluator):
            evaluator.named_opponent()  # This reports a faulty name before any training.
        if self.always_plays or not self._score:
            evaluator.open()
        return evaluator

    def _own_generators(self, *numbers: int) -> AbstractContextManager[None]:
        return keeping_generators(global_seed(derive_key(self.config.seed, "selection", *numbers)))


def _endings_of(played: list[Episode]) -> Endings:
    loops = [one.loop_reward for one in played if one.loop_reward is not None and one.loop_reward <= 0]
    least = min(one.total_reward / len(one.actions) for one in played)
    has_terminated = any(one.terminated for one in played)
    lost = sum(one.lost for one in played) / len(played)
    return Endings(len(loops) / len(played), max(loops, default=0.0), None if has_terminated else least, lost)
