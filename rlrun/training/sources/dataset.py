"""Experience from logged episodes: a data set, shaped once, as the replay."""

import msgspec
import numpy as np
from msgspec.structs import replace

from rlrun.acting.checks import LARGEST_REWARD, REWARD_LIMIT
from rlrun.config.schema import Config, Function, Potential
from rlrun.data.dataset import Dataset
from rlrun.data.tables import own_turns
from rlrun.errors import ConfigError
from rlrun.records import Array, Listener, Notice, Rollout, StoredSteps
from rlrun.records.state import DatasetState, SourceState
from rlrun.replay.dataset import DatasetReplay, discounted_returns, unit_of
from rlrun.seeds import derive_key
from rlrun.shaping import Shaping
from rlrun.spaces.task import TaskSpec
from rlrun.training.sources.source import Source, no_seconds

_ROWS_AT_ONCE = 2048


class DatasetSource(Source):
    """The `Source` whose replay is full from the start. `returns` holds each row's discounted return.

    `trained` is the task of the weights that the run goes on from. The network keeps the id bits that those read.
    Under `self_play.target: own_turns`, `dataset` has an episode for each seat of each logged one.
    """

    is_exact = True
    is_adding = False
    replay: DatasetReplay

    def __init__(self, config: Config, dataset: Dataset, trained: TaskSpec | None, listener: Listener) -> None:
        assert config.data
        self.fingerprint = dataset.fingerprint()
        self.seconds = no_seconds()
        self.calls = []
        self.spec = TaskSpec.of_dataset(dataset.state.shape[1], dataset.varying_bits(), config.data.pad_states)
        if trained:
            self.spec = replace(self.spec, id_bits=tuple(sorted({*self.spec.id_bits, *trained.id_bits})))
        self.spec = self.spec.with_seats(dataset.players)
        is_held_out = hold_out(len(dataset.bounds) - 1, config.data.validation, config.seed)
        self.episodes = int(np.sum(~is_held_out))
        for rewards in [dataset.reward] if dataset.player_reward is None else dataset.player_reward.T:
            _require_within_limit(rewards, dataset, "data.path")
        _require_fitting_table(config, dataset)
        if config.self_play.target == "own_turns":
            dataset, games = own_turns(dataset)
            if (is_held_out := is_held_out[games]).all():
                raise ConfigError("data.path", "in no episode to train on does a player reach its next turn or the end")
        self.dataset = dataset
        self._is_trained_on = np.repeat(~is_held_out, np.diff(dataset.bounds))
        self.shaped = _shaped_rewards(dataset, config, self.spec) if config.shaping else dataset.reward
        self.reward_extremes = np.array([_extremes(dataset.reward, dataset), _extremes(self.shaped, dataset)])
        sign = 1 if dataset.player is None else 1 - 2 * dataset.player  # Under negamax, seat 1 gains what seat 0 loses.
        self.returns = sign * discounted_returns(sign * self.shaped, dataset.starts, config.algorithm.gamma)
        rewards = self.shaped.astype(np.float32)[:, None]
        self.replay = DatasetReplay(config, dataset, dataset.starts & self._is_trained_on, rewards)
        _warn_of_short_memory(config, dataset, listener)

    def scale_rewards(self, unit: float) -> None:
        """Divides the stored rewards themselves, since validation samples the same array."""
        self.replay.ring.reward[:, 0] = self.shaped / unit

    def training_steps(self) -> StoredSteps:
        """Gives the logged states of the episodes that are not held out."""
        return self.replay.stored_steps(np.flatnonzero(self._is_trained_on & self.dataset.is_line()))

    def return_size(self) -> float:
        """Gives the root mean square of the training episodes' returns."""
        return unit_of(self.returns[self.replay.ring.starts])

    def require_playable_in(self, live: TaskSpec, config: Config) -> None:
        """Refuses logged episodes that cannot have come from the environment with the task `live`."""
        if (players := len(self.spec.team)) != len(live.team):
            logged = f"have {players} players" if players else "name no Player"
            raise ConfigError("data.path", f"the logged episodes {logged}, and {config.name} has {len(live.team) or 1}")
        if (width := self.spec.observation.width) != live.observation.width:
            problem = f"the logged states have {width} values, and {config.name} has {live.observation.width}"
            raise ConfigError("data.path", problem)
        if not (played := live.played_in):
            return
        if (highest := int(self.dataset.ids.max())) >= played.action.count:
            problem = (
                f"an id must be an action's index in {config.name}, below {played.action.count}, and one is {highest}"
            )
            raise ConfigError("data.path", problem)
        (part, *others) = played.observation.parts
        for index, term in enumerate(config.shaping):
            if isinstance(term, Function | Potential) and (others or part.path or part.sizes or len(part.shape) != 1):
                problem = "would get flat states from the logs and other observations from the environment"
                raise ConfigError(f"shaping[{index}]", f"{problem}; flatten those with env.wrappers")

    def require_fitting(self, trained: TaskSpec, key: str) -> None:
        self.spec.require_id_weights(trained, key, "the data")

    def state_dict(self) -> DatasetState:
        priorities = self.replay.state_dict()["priorities"]
        return {"data": self.fingerprint, "task": msgspec.to_builtins(self.spec), "priorities": priorities}

    def require_same_as(self, state: SourceState) -> None:
        if state["data"] != self.fingerprint:
            problem = "holds other episodes than the run was trained on; put those back"
            raise ConfigError("data.path", f"{problem}, or go on in a new run with train.init_from")

    def load_state_dict(self, state: DatasetState, listener: Listener) -> None:
        self.replay.load_state_dict({"priorities": state["priorities"]})


def hold_out(episodes: int, share: float, seed: int) -> Array:
    """Marks whole episodes as held out, since the steps of one episode are alike."""
    order = np.argsort([derive_key(seed, "validation", episode) for episode in range(episodes)])
    return np.isin(np.arange(episodes), order[: min(round(share * episodes), episodes - 1)])


def _require_fitting_table(config: Config, dataset: Dataset) -> None:
    if dataset.player_reward is None:
        if config.env.takes_turns:
            problem = "cannot apply to a turn-based game, since the logged episodes name no Player"
            raise ConfigError("data", problem + "; leave out self_play and eval.opponent" * config.is_offline)
    elif not config.env.takes_turns:
        raise ConfigError("data.path", f"the logged lines name a Player, and {config.name} is not turn-based")
    elif config.self_play.target == "negamax":
        rewards = dataset.player_reward
        for row in np.flatnonzero(~np.isclose(rewards[:, 0], -rewards[:, 1], atol=0) | (dataset.players > 2)).tolist():
            problem = f"negamax needs two players and a zero sum, and {_step_at(row, dataset)} paid"
            raise ConfigError("self_play.target", f"{problem} {rewards[row].tolist()}; use own_turns")


def _step_at(row: int, dataset: Dataset) -> str:
    episode = np.searchsorted(dataset.bounds, row, side="right") - 1
    return f"step {row - dataset.bounds[episode] + 1} of logged episode {episode + 1}"


def _extremes(rewards: Array, dataset: Dataset) -> list[tuple[float, float]]:
    """Gives the least and the greatest reward of the steps that go on, and then of those that terminate."""
    groups = (rewards[dataset.starts & ~dataset.terminal], rewards[dataset.terminal])
    return [(group.min(initial=np.inf), group.max(initial=-np.inf)) for group in groups]


def _warn_of_short_memory(config: Config, dataset: Dataset, listener: Listener) -> None:
    longest = int(np.diff(dataset.bounds).max()) - 1
    reach = config.algorithm.burn_in + (config.algorithm.sequence_length or 0)
    if config.network.carry_width and longest > reach:
        text = (
            f"logged episodes have up to {longest:,} steps, and the memory learns to reach back at most {reach:,}: "
            "later sequences start without one; for more, raise algorithm.sequence_length"
        )
        listener(Notice(text, is_warning=True))


def _shaped_rewards(dataset: Dataset, config: Config, spec: TaskSpec) -> Array:
    """The terms see the data set as one lane, in which a closing row is a time step where nobody acts."""
    shaping = Shaping(config.shaping, spec, config.algorithm.gamma, None, knows_final_obs=False)
    shaped = np.zeros_like(dataset.reward)
    for first in range(0, len(shaped) - 1, _ROWS_AT_ONCE):
        rows = slice(first, min(first + _ROWS_AT_ONCE, len(shaped) - 1))
        rollout = Rollout.empty(rows.stop - first, 1, 1, dataset.state.shape[1], np.float32, None)._replace(
            obs=dataset.state[first : rows.stop + 1, None, None],
            action=dataset.ids[dataset.offsets[rows] + dataset.selected[rows], None, None],
            reward=dataset.reward[rows, None, None],
            terminal=dataset.terminal[rows, None, None],
            episode_step=dataset.starts[rows, None],
        )
        rollout.success[:] = -1
        shaped[rows] = np.where(dataset.starts[rows], shaping.apply(rollout).reward[:, 0, 0], 0)
    _require_within_limit(shaped, dataset, "shaping")
    return shaped


def _require_within_limit(rewards: Array, dataset: Dataset, key: str) -> None:
    for row in np.flatnonzero(~(np.abs(rewards) <= LARGEST_REWARD)).tolist():
        where = _step_at(row, dataset)
        rule = REWARD_LIMIT if np.isfinite(rewards[row]) else "a reward must be finite in float32"
        raise ConfigError(key, f"gives {rewards[row]:g} at {where}, and {rule}")
