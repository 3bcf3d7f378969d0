"""Evaluates a run's current weights, and earlier ones, while it trains."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from time import perf_counter

import msgspec
import numpy as np

from rlrun.acting.actor import MakeSelector
from rlrun.config.schema import Config
from rlrun.envs.calls import EnvCall
from rlrun.envs.task import Task
from rlrun.evaluation.best import Candidate, Endings, mean_and_error
from rlrun.evaluation.build import evaluator_class
from rlrun.evaluation.evaluator import Episode, Evaluator, result_of, users_score
from rlrun.evaluation.games.evaluator import GameEvaluator
from rlrun.evaluation.games.players import PolicyPlayer
from rlrun.evaluation.games.table import Player, RandomPlayer
from rlrun.evaluation.loops import share_never_ending
from rlrun.networks.network import Network, best_legal
from rlrun.policy.weights import snapshot
from rlrun.records import EvalResult, StateDict
from rlrun.seeds import derive_key, global_seed
from rlrun.system.generators import keeping_generators
from rlrun.system.stopping import Stopped


class OutOfTimeError(Exception):
    """`train.time_limit` has cut the playing short. `played` has the episodes that had ended."""

    played: tuple[Episode, ...] = ()


class Judge:
    """Without `eval.scorer` there must be a task. The judge leaves the global generators as it found them.

    `selector_for` gives the fastest way to the greedy actions of `network` or of a copy of it. With `always_plays`,
    episodes are played even where a scorer or an exact return gives the figure.
    """

    def __init__(
        self,
        config: Config,
        task: Task | None,
        network: Network,
        selector_for: Callable[[Network], MakeSelector],
        always_plays: bool,
    ) -> None:
        self._config, self._task, self._selector_for, self._always_plays = config, task, selector_for, always_plays
        self._score = users_score(config.eval.scorer)
        self._current = network, self._open(network)
        self.stage, self.reported = 0, set[str]()
        """The stage of the curriculum, and what any episode has reported: `success` and keys of `log.info`."""
        self.calls: Callable[[], list[EnvCall]] = list
        """Gives those of the callbacks' calls that evaluation's copies take."""
        self.should_stop: Callable[[], bool] = lambda: False
        """Once it is true, playing raises `Stopped`."""
        self.is_out_of_time: Callable[[], bool] = lambda: False
        """Once it is true, playing raises `OutOfTimeError`."""
        self._steps_played, self._seconds_played = 0, 0.0

    def evaluate(self, step: int, weights: StateDict | None = None) -> tuple[Candidate, EvalResult]:
        """Judges these weights or the current ones, on the same episodes each time, or on those that time allows."""
        network, evaluator = self._holding(weights)
        with self._own_generators():
            score = self._score(network) if self._score else None
        exact = evaluator.exact_return() if evaluator else None
        figure, weights = exact if score is None else score, weights or snapshot(network)
        if evaluator and (figure is None or self._always_plays):
            try:
                played = self._play(evaluator, range(self._config.eval.episodes))
            except OutOfTimeError as error:
                if not (played := list(error.played)):
                    raise
            result = replace(self._result_of(played), exact_return=exact, score=score)
            if figure is None or self._config.eval.metric != "return":
                return self.candidate(step, weights, played), result
        else:
            result = EvalResult("", "", 0, figure or 0.0, None, None, 0, [], exact_return=exact, score=score)
        return Candidate(step, weights, figure, figure), result

    def play(self, weights: StateDict, numbers: range) -> list[Episode]:
        _, evaluator = self._holding(weights)
        assert evaluator
        return self._play(evaluator, numbers)

    def play_at_random(self, numbers: range) -> list[Episode]:
        return self._play(self._at_random, numbers)

    def exact_random_return(self) -> float | None:
        return self._at_random.exact_return() if self.is_exact else None

    def evaluation_steps(self, mean_length: float) -> float:
        """Gives the steps that an evaluation takes if its episodes have this length."""
        evaluator = self._current[1]
        if not evaluator or ((self._score or self.is_exact) and not self._always_plays):
            return 0
        return self._config.eval.episodes * min(mean_length, evaluator.horizon)

    def steps_within(self, seconds: float) -> float:
        """Gives how many steps can be played in this time, at the speed so far."""
        return seconds * self._steps_played / self._seconds_played if self._steps_played else math.inf

    @property
    def plays_contests(self) -> bool:
        """Whether it plays a turn-based game that has winners, and so can let weights meet each other."""
        _, evaluator = self._holding(None)
        with self._own_generators():
            return isinstance(evaluator, GameEvaluator) and not self._score and not evaluator.is_cooperative()

    def duel(
        self,
        one: StateDict | None,
        other: StateDict | None,
        deals: int,
        seconds: float = math.inf,
        deals_for_wins: int = 0,
    ) -> list[float]:
        """Gives the first weights' score for each deal, as `GameEvaluator.duel` does. None stands for random play."""

        def player(weights: StateDict | None) -> Player:
            if weights is None:
                return RandomPlayer()
            (network := deepcopy(self._spare[0])).load_arrays(weights["weights"])
            return PolicyPlayer(network)

        _, evaluator = self._holding(None)
        assert isinstance(evaluator, GameEvaluator)
        with self._own_generators():
            return evaluator.duel(player(one), player(other), deals, self._check_stop, seconds, deals_for_wins)

    def deals_within(self, moves: float, mean_length: float, most: int) -> int:
        """Gives how many deals of a duel fit into this many moves."""
        seats = len(self._current[0].task.members)
        return min(int(moves / (mean_length * seats * (1 if seats == 2 else 2))), most)

    def candidate(self, step: int, weights: StateDict, played: list[Episode]) -> Candidate:
        metric, result = self._config.eval.metric, self._result_of(played)
        values = [episode.value(metric) for episode in played]
        length, endings = result.mean_length or 0, _endings_of(played)
        error = mean_and_error(np.array(result.returns))[1] if len(played) > 1 else None
        return Candidate(step, weights, result.value(metric), result.mean_return, values, length, endings, error)

    @property
    def is_exact(self) -> bool:
        """Whether the returns come from a transition table."""
        return bool(not self._score and (evaluator := self._current[1]) and evaluator.is_exact and not self.calls())

    def optimal_return(self) -> float | None:
        return evaluator.optimal_return() if (evaluator := self._current[1]) else None

    def share_never_ending(self, weights: StateDict) -> float:
        """Where `is_exact`, gives the share of the episodes in which these weights have no way to terminate."""
        assert self._task and self._task.model
        model, network = self._task.model, deepcopy(self._current[0])
        network.load_arrays(weights["weights"])
        q = Evaluator(self._config, self._task, network, self._config.seed, "selection").q_table()
        return 0.0 if self._config.eval.epsilon else share_never_ending(model, best_legal(q, model.legal))

    def _play(self, evaluator: Evaluator, numbers: range) -> list[Episode]:
        played: list[Episode] = []
        started = perf_counter()
        try:
            with self._own_generators(*[numbers.start] * bool(numbers.start)):
                for episode in evaluator.episodes(numbers, self._check_stop):
                    played.append(episode)
        except OutOfTimeError as error:
            error.played = tuple(played)
            raise
        finally:
            self.reported.update(*(episode.info for episode in played))
            self._steps_played += sum(len(episode.actions) for episode in played)
            self._seconds_played += perf_counter() - started
        return played

    def _check_stop(self) -> None:
        if self.should_stop():
            raise Stopped
        if self.is_out_of_time():
            raise OutOfTimeError

    def _result_of(self, played: list[Episode]) -> EvalResult:
        return result_of(played, self._config.log.info, expects_success="success" in self.reported)

    def _holding(self, weights: StateDict | None) -> tuple[Network, Evaluator | None]:
        network, evaluator = self._current if weights is None else self._spare
        if weights is not None:
            network.load_arrays(weights["weights"])
        if evaluator:
            evaluator.stage, evaluator.calls = self.stage, self.calls()
        return network, evaluator

    @cached_property
    def _spare(self) -> tuple[Network, Evaluator | None]:
        """A second network for earlier weights, so that an interruption cannot leave them in the learner."""
        network = deepcopy(self._current[0]).requires_grad_(False)
        return network, self._open(network)

    @cached_property
    def _at_random(self) -> Evaluator:
        """Plays at the run's end, with the task as it is by then."""
        settings = msgspec.structs.replace(self._config.eval, epsilon=1.0)
        evaluator = self._open(self._current[0], msgspec.structs.replace(self._config, eval=settings))
        assert evaluator
        evaluator.stage, evaluator.calls = self.stage, self.calls()
        return evaluator

    def _open(self, network: Network, config: Config | None = None) -> Evaluator | None:
        if self._task is None:
            return None
        config = config or self._config
        kind = evaluator_class(self._task)
        evaluator = kind(config, self._task, network, config.seed, "selection", self._selector_for(network))
        if isinstance(evaluator, GameEvaluator):
            evaluator.named_opponent()  # A faulty name is reported before any training.
        if self._always_plays or not self._score:
            evaluator.open()
        return evaluator

    def _own_generators(self, *numbers: int) -> AbstractContextManager[None]:
        return keeping_generators(global_seed(derive_key(self._config.seed, "selection", *numbers)))


def _endings_of(played: list[Episode]) -> Endings:
    loops = [one.loop_reward for one in played if one.loop_reward is not None and one.loop_reward <= 0]
    least = min(one.total_reward / len(one.actions) for one in played)
    has_terminated = any(one.terminated for one in played)
    lost = sum(one.lost for one in played) / len(played)
    return Endings(len(loops) / len(played), max(loops, default=0.0), None if has_terminated else least, lost)
