"""Evaluates a run's current weights, and earlier ones, while it trains."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from copy import deepcopy
from dataclasses import replace
from functools import cached_property

from rlrun.acting.actor import MakeSelector
from rlrun.config.schema import Config
from rlrun.envs.calls import EnvCall
from rlrun.envs.task import Task
from rlrun.evaluation.best import Candidate, Endings
from rlrun.evaluation.build import evaluator_class
from rlrun.evaluation.evaluator import Episode, Evaluator, result_of, users_score
from rlrun.evaluation.games.evaluator import GameEvaluator
from rlrun.evaluation.games.players import PolicyPlayer, RandomPlayer
from rlrun.evaluation.games.table import Player
from rlrun.evaluation.loops import share_never_ending
from rlrun.generators import keeping_generators
from rlrun.networks.network import Network, best_legal
from rlrun.policy.weights import snapshot
from rlrun.records import EvalResult, StateDict
from rlrun.seeds import derive_key, global_seed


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
        self.calls: list[EnvCall] = []
        self.should_stop: Callable[[], bool] = lambda: False
        """Once it is true, playing raises `Stopped`."""

    def evaluate(self, step: int, weights: StateDict | None = None) -> tuple[Candidate, EvalResult]:
        """Judges these weights or the current ones, on the same episodes each time."""
        network, evaluator = self._holding(weights)
        with self._own_generators():
            score = self._score(network) if self._score else None
        exact = evaluator.exact_return() if evaluator else None
        figure, weights = exact if score is None else score, weights or snapshot(network)
        if evaluator and (figure is None or self._always_plays):
            played = self._play(evaluator, range(self._config.eval.episodes))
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

    @property
    def plays_games(self) -> bool:
        """Whether it plays a turn-based game, and so can let weights meet each other."""
        return isinstance(self._current[1], GameEvaluator) and not self._score

    def duel(self, one: StateDict | None, other: StateDict | None, deals: int) -> list[float]:
        """Gives the first weights' score for each deal. None stands for random play."""

        def player(weights: StateDict | None) -> Player:
            if weights is None:
                return RandomPlayer()
            (network := deepcopy(self._spare[0])).load_arrays(weights["weights"])
            return PolicyPlayer(network)

        _, evaluator = self._holding(None)
        assert isinstance(evaluator, GameEvaluator)
        with self._own_generators():
            return evaluator.duel(player(one), player(other), deals, self.should_stop)

    def deals_within(self, moves: float, mean_length: float, most: int) -> int:
        """Gives how many deals of a duel fit into this many moves."""
        seats = len(self._current[0].task.members)
        return min(int(moves / (mean_length * seats * (1 if seats == 2 else 2))), most)

    def candidate(self, step: int, weights: StateDict, played: list[Episode]) -> Candidate:
        metric, result = self._config.eval.metric, self._result_of(played)
        values = [episode.value(metric) for episode in played]
        length, endings = result.mean_length or 0, _endings_of(played)
        return Candidate(step, weights, result.value(metric), result.mean_return, values, length, endings)

    @property
    def is_exact(self) -> bool:
        """Whether the returns come from a transition table."""
        return bool(not self._score and (evaluator := self._current[1]) and evaluator.is_exact and not self.calls)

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
        with self._own_generators(*[numbers.start] * bool(numbers.start)):
            played = evaluator.play_all(numbers, self.should_stop)
        self.reported.update(*(episode.info for episode in played))
        return played

    def _result_of(self, played: list[Episode]) -> EvalResult:
        return result_of(played, self._config.log.info, expects_success="success" in self.reported)

    def _holding(self, weights: StateDict | None) -> tuple[Network, Evaluator | None]:
        network, evaluator = self._current if weights is None else self._spare
        if weights is not None:
            network.load_arrays(weights["weights"])
        if evaluator:
            evaluator.stage, evaluator.calls = self.stage, self.calls
        return network, evaluator

    @cached_property
    def _spare(self) -> tuple[Network, Evaluator | None]:
        """A second network for earlier weights, so that an interruption cannot leave them in the learner."""
        network = deepcopy(self._current[0]).requires_grad_(False)
        return network, self._open(network)

    def _open(self, network: Network) -> Evaluator | None:
        if self._task is None:
            return None
        config = self._config
        kind = evaluator_class(self._task)
        evaluator = kind(config, self._task, network, config.seed, "selection", self._selector_for(network))
        if isinstance(evaluator, GameEvaluator):
            evaluator.opponent()  # A faulty name is reported before any training.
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
