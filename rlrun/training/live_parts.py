"""The parts that learn in an environment, and their joint state."""

from contextlib import ExitStack, closing

import msgspec

from rlrun.config.checks import ONE_AGENT
from rlrun.config.resolve import resolve_for_task
from rlrun.config.schema import Config, NetworkConfig
from rlrun.envs.registry import inspect_task, open_vector_env
from rlrun.envs.task import require_same_spaces
from rlrun.errors import ConfigError
from rlrun.networks.build import build_network
from rlrun.records import Listener, Notice, StateDict
from rlrun.replay.buffer import LiveReplay
from rlrun.seeds import derive_key
from rlrun.shaping import Shaping
from rlrun.spaces.task import TaskSpec
from rlrun.training.actor import Actor
from rlrun.training.cadence import Cadence
from rlrun.training.episodes import Episodes
from rlrun.training.hardware import build_learner, choose_device
from rlrun.training.parts import Parts, load_donor


class LiveParts(Parts):
    """What needs closing goes onto `closers`."""

    episodes: Episodes

    def __init__(self, config: Config, closers: ExitStack, listener: Listener) -> None:
        self.device = choose_device(config)
        self.task = task = inspect_task(config.env, with_state=config.network.mixer == "qmix")
        self.config = config = resolve_for_task(config, all(part.sizes for part in task.spec.observation.parts))
        algorithm, seed = config.algorithm, config.seed
        _check_network(config.network, task.spec)
        self.cadence = Cadence(algorithm, config.env.num_envs)
        self.lanes = lanes = closers.enter_context(
            closing(open_vector_env(task, self.cadence.chunk_ticks, seed, "train"))
        )
        cells = task.grid.cells if task.grid else None
        self.shaping = Shaping(config.shaping, lanes.rollout, task.spec, algorithm.gamma, cells)
        network = build_network(config.network, task.spec, derive_key(seed, "network")).to(self.device)
        self.replay = LiveReplay(config, lanes.rollout, self.shaping.shaped, network.layout)
        self.episodes = Episodes(lanes, self.shaping.shaped)
        self.learner = build_learner(config, network, self.replay, self.device, listener)
        key = derive_key(seed, "explore")
        self.actor = Actor(lanes, self.learner.deciding, algorithm.epsilon, key, network.layout, network.noise_width)
        self.is_exact = lanes.can_replay_actions and config.checkpoint.replay

    def begin(self) -> None:
        if self.config.train.init_from:
            donor = load_donor(self.config.train.init_from)
            require_same_spaces(self.task, donor.task, "train.init_from")
            if donor.task.state_width != self.task.spec.state_width:
                raise ConfigError("train.init_from", f"those weights mix by a state of {donor.task.state_width} values")
            self._start_from(donor)
        everyone = list(range(self.lanes.count))
        self.episodes.begin(everyone)
        self.actor.sights.begin_episodes(everyone)
        self.replay.begin_episodes(everyone)

    def before_first_update(self) -> None:
        # Weights from another run come with the scaling that they were trained under.
        if self.config.network.standardize and not self.config.train.init_from:
            self.learner.network.standardize_to(self.replay.observations())
            self.learner.share_input_scaling()

    def state(self) -> StateDict:
        return {
            "task": msgspec.to_builtins(self.task.spec),
            "learner": self.learner.state(),
            "episodes": self.episodes.state(),
            "sights": self.actor.sights.state(),
            "replay": self.replay.state() if self.config.checkpoint.replay else None,
            "learn_after": self.cadence.learn_after,
            "is_exact": self.is_exact,
        }

    def restore(self, state: StateDict, listener: Listener) -> None:
        require_same_spaces(self.task, msgspec.convert(state["task"], TaskSpec), "env")
        self.learner.restore(state["learner"])
        cut = self.episodes.restore(state["episodes"])
        self.actor.sights.restore(state["sights"])
        self.actor.sights.begin_episodes(cut)
        if cut:
            listener(Notice(_CUT.format(count=len(cut), lanes=self.lanes.count), is_warning=True))
        if state["replay"] is None:
            self.replay.begin_episodes(range(self.lanes.count))
            self.cadence.warm_up_again(self.episodes.steps)
            listener(Notice(_NO_REPLAY, is_warning=True))
        else:
            self.replay.restore(state["replay"])
            self.replay.begin_episodes(cut)
            self.cadence.learn_after = state["learn_after"]
        self.is_exact = state["is_exact"] and not cut and state["replay"] is not None


_CUT = (
    "the resume is not exact: in {count} of {lanes} lanes the open episode cannot be rebuilt from its seed and "
    "actions, and is cut as truncated"
)
_NO_REPLAY = "the resume is not exact: the checkpoint holds no replay, so learning waits while a new one fills"


def _check_network(network: NetworkConfig, spec: TaskSpec) -> None:
    if network.standardize and not any(part.is_measure for part in spec.observation.parts):
        raise ConfigError("network.standardize", "cannot apply: the observation holds only choices or frames")
    if network.channels != "auto" and spec.observation.kind != "frames":
        raise ConfigError("network.channels", "cannot apply: the observation holds no image")
    if spec.agents == 1 and (network.mixer != "none" or not network.share):
        raise ConfigError("network.mixer" if network.share else "network.share", ONE_AGENT)
