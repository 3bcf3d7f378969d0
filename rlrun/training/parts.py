"""The parts that learn, built from a config in one place, and their joint state."""

from contextlib import ExitStack, closing

import msgspec

from rlrun.config.checks import ONE_AGENT
from rlrun.config.resolve import resolve_for_task
from rlrun.config.schema import Config, NetworkConfig
from rlrun.envs.protocols import inspect_task, open_lanes
from rlrun.envs.task import Task
from rlrun.errors import ConfigError, UserError
from rlrun.networks.build import build_network
from rlrun.policy.weights import load_network
from rlrun.records import Listener, Notice, State
from rlrun.replay.buffer import LiveReplay
from rlrun.seeds import derive_key
from rlrun.shaping import Shaping
from rlrun.spaces import TaskSpec
from rlrun.store.run_folder import find_weights
from rlrun.training.actor import Actor
from rlrun.training.cadence import Cadence
from rlrun.training.episodes import Episodes
from rlrun.training.hardware import build_learner, choose_device


class Parts:
    """Call `begin` or `restore` next. What needs closing goes onto `closers`."""

    def __init__(self, config: Config, closers: ExitStack, listener: Listener) -> None:
        self.device = choose_device(config)
        self.task = task = inspect_task(config.env, with_state=config.network.mixer == "qmix")
        self.config = config = resolve_for_task(config, all(part.sizes for part in task.spec.observation.parts))
        algorithm, seed = config.algorithm, config.seed
        _check_network(config.network, task.spec)
        self.cadence = Cadence(algorithm, config.env.num_envs)
        self.lanes = lanes = closers.enter_context(closing(open_lanes(task, self.cadence.chunk_ticks, seed, "train")))
        cells = task.grid.cells if task.grid else None
        self.shaping = Shaping(config.shaping, lanes.steps, task.spec, algorithm.gamma, cells)
        network = build_network(config.network, task.spec, derive_key(seed, "network")).to(self.device)
        self.replay = LiveReplay(config, lanes.steps, self.shaping.shaped, network.layout)
        self.episodes = Episodes(lanes, self.shaping.shaped)
        self.learner = build_learner(config, network, self.replay, self.device, listener)
        key = derive_key(seed, "explore")
        self.actor = Actor(lanes, self.learner.deciding, algorithm.epsilon, key, network.layout, network.noise_width)
        self.is_exact = lanes.can_retrace and config.checkpoint.replay

    def begin(self) -> None:
        if self.config.train.init_from:
            self._take_weights_from(self.config.train.init_from)
        everyone = list(range(self.lanes.count))
        self.episodes.begin(everyone)
        self.actor.sights.begin_episodes(everyone)
        self.replay.begin_episodes(everyone)

    def before_first_update(self) -> None:
        # Weights from another run come with the scaling that they were trained under.
        if self.config.network.standardize and not self.config.train.init_from:
            self.learner.network.standardize_to(self.replay.observations())
            self.learner.share_input_scaling()

    def state(self) -> State:
        return {
            "task": msgspec.to_builtins(self.task.spec),
            "learner": self.learner.state(),
            "episodes": self.episodes.state(),
            "sights": self.actor.sights.state(),
            "replay": self.replay.state() if self.config.checkpoint.replay else None,
            "learn_after": self.cadence.learn_after,
            "is_exact": self.is_exact,
        }

    def restore(self, state: State, listener: Listener) -> None:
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

    def _take_weights_from(self, source: str) -> None:
        try:
            donor = load_network(find_weights(source, last=False))
        except UserError as error:
            raise ConfigError("train.init_from", str(error)) from None
        require_same_spaces(self.task, donor.task, "train.init_from")
        for name, theirs in msgspec.structs.asdict(donor.config).items():
            if name != "initial_q" and theirs != getattr(self.config.network, name):
                setting = f"network.{name}={msgspec.json.encode(theirs).decode()}"
                raise ConfigError("train.init_from", f"those weights need {setting}")
        if donor.task.state_width != self.task.spec.state_width:
            raise ConfigError("train.init_from", f"those weights mix by a state of {donor.task.state_width} values")
        for network in (self.learner.network, self.learner.target_network):
            network.load_arrays(donor.arrays())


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


def require_same_spaces(task: Task, trained: TaskSpec, key: str) -> None:
    if task.spec.members != trained.members:
        theirs, ours = trained.describe(), task.spec.describe()
        difference = "as many in other spaces" if theirs == ours else ours
        raise ConfigError(key, f"the weights are for {theirs}, and {task.config.name} has {difference}")
