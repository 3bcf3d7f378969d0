"""The parts that learn from logged episodes: the replay is filled once, and there is no actor."""

import numpy as np
from msgspec.structs import replace

from rlrun.config.schema import Config, DataConfig
from rlrun.data.dataset import Dataset
from rlrun.data.read import read_dataset
from rlrun.errors import ConfigError
from rlrun.learners.ragged import ListFeed, list_objective
from rlrun.learners.torch_learner import TorchLearner
from rlrun.networks.scorer import Scorer
from rlrun.records import Array, InputLayout, Listener, StateDict
from rlrun.replay.buffer import Replay
from rlrun.replay.ring import Ring
from rlrun.replay.sum_tree import empty_tree, set_leaves
from rlrun.seeds import derive_key
from rlrun.spaces.task import TaskSpec
from rlrun.training.hardware import choose_device
from rlrun.training.offline.rewards import returns_to_go, shaped_rewards
from rlrun.training.offline.scaling import reward_scale, state_scaling
from rlrun.training.offline.validation import Validation
from rlrun.training.parts import Parts, load_donor
from rlrun.training.tally import Tally


class OfflineParts(Parts):
    """A new run starts from `train.init_from`'s scaling, or fits its own. A resumed one takes the checkpoint's."""

    def __init__(self, config: Config, data: DataConfig, listener: Listener) -> None:
        self.config, self.device, self.is_exact = config, choose_device(config), True
        self.log = log = read_dataset(data, listener)
        self._fingerprint = log.fingerprint()
        spec = TaskSpec.of_dataset(log.state.shape[1], log.varying_bits(), data.pad_states)
        is_held_out = hold_out(len(log.bounds) - 1, data.validation, config.seed)
        self.episodes = Tally()
        self.episodes.count = int(np.sum(~is_held_out))
        self._is_trained_on = np.repeat(~is_held_out, np.diff(log.bounds))
        self._shaped = shaped_rewards(log, config, spec)
        self._returns = returns_to_go(log, self._shaped, config.algorithm.gamma)

        self._scorer = Scorer(config.network, spec, derive_key(config.seed, "network")).to(self.device)
        self.replay = Replay(
            config, _ring(log, log.starts & self._is_trained_on, config.replay.prioritized), InputLayout()
        )
        feed = ListFeed(self.replay, log, self.device)
        self.learner = TorchLearner(self._scorer, config.algorithm, feed, objective=list_objective)
        self._validation = Validation(config, log, self.replay.ring, is_held_out, self._returns, self.learner)

    def begin(self) -> None:
        if self.config.train.init_from:
            donor = load_donor(self.config.train.init_from)
            if replace(donor.task, pads_states=self._scorer.task.pads_states) != self._scorer.task:
                problem = (
                    f"the weights are for {donor.task.describe()}, and the data has {self._scorer.task.describe()}"
                )
                raise ConfigError("train.init_from", problem)
            self._start_from(donor)
        else:
            width, starts = self.log.state.shape[1], self.replay.ring.starts
            scaling = np.zeros(width), np.ones(width)
            if self.config.network.standardize:
                scaling = state_scaling(self.log.state, np.flatnonzero(self._is_trained_on & self.log.is_line()))
            self._scorer.set_scaling(*scaling, reward_scale(self._returns[starts]))
            self.learner.target_network.load_arrays(self._scorer.arrays())
        self._store_rewards()

    def state(self) -> StateDict:
        return {"data": self._fingerprint, "learner": self.learner.state(), "priorities": self.replay.ring.priorities}

    def restore(self, state: StateDict, listener: Listener) -> None:
        if state["data"] != self._fingerprint:
            problem = "holds other episodes than the run was trained on; put those back"
            raise ConfigError("data.path", f"{problem}, or go on in a new run with train.init_from")
        self.learner.restore(state["learner"])
        self.episodes.steps = self.learner.updates
        if self.replay.ring.priorities is not None:
            self.replay.ring.priorities[:] = state["priorities"]
        self._store_rewards()

    def validate(self) -> dict[str, float]:
        return self._validation.measure()

    def _store_rewards(self) -> None:
        self.replay.ring.reward[:, 0] = self._shaped / self._scorer.reward_scale.item()


def hold_out(episodes: int, share: float, seed: int) -> Array:
    """Whole episodes, since the steps of one are alike."""
    order = np.argsort([derive_key(seed, "validation", episode) for episode in range(episodes)])
    return np.isin(np.arange(episodes), order[: min(round(share * episodes), episodes - 1)])


def _ring(log: Dataset, starts: Array, prioritized: bool) -> Ring:
    """One full lane over the log's own arrays."""
    rows, priorities = len(starts), empty_tree(len(starts)) if prioritized else None
    if priorities is not None:
        set_leaves(priorities, np.flatnonzero(starts), np.ones(starts.sum()))
    return Ring(
        obs=log.state.reshape(rows, 1, -1),
        legal=None,
        alive=None,
        state=None,
        action=log.selected.reshape(rows, 1),
        reward=np.zeros((rows, 1), np.float32),
        terminal=log.terminal.reshape(rows, 1),
        starts=starts,
        written=np.array([rows]),
        priorities=priorities,
        reach=1,
    )
