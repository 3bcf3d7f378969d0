"""The parts that learn, built from a config in one place, and their joint state."""

from contextlib import ExitStack, closing

import msgspec

from rlrun.config.resolve import resolve_for_task
from rlrun.config.schema import Config
from rlrun.envs.lanes import RetraceableLanes
from rlrun.envs.protocols import inspect_task, open_lanes
from rlrun.envs.task import Task
from rlrun.errors import ConfigError, UserError
from rlrun.networks.q_network import QNetwork
from rlrun.policy.weights import load_network
from rlrun.records import Listener, Notice, State
from rlrun.replay.buffer import Replay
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
        self.task = task = inspect_task(config.env)
        self.config = config = resolve_for_task(config, all(part.sizes for part in task.spec.observation.parts))
        algorithm, seed = config.algorithm, config.seed
        if config.network.standardize and not any(part.is_measure for part in task.spec.observation.parts):
            raise ConfigError("network.standardize", "cannot apply: the observation holds only choices or frames")
        if config.network.channels != "auto" and task.spec.observation.kind != "frames":
            raise ConfigError("network.channels", "cannot apply: the observation holds no image")
        self.cadence = Cadence(algorithm, config.env.num_envs)
        self.lanes = lanes = closers.enter_context(closing(open_lanes(task, self.cadence.chunk_ticks, seed, "train")))
        cells = task.grid.cells if task.grid else None
        self.shaping = Shaping(config.shaping, lanes.steps, task.spec, algorithm.gamma, cells)
        self.replay = Replay(config, lanes.steps, self.shaping.shaped)
        self.episodes = Episodes(lanes, self.shaping.shaped)
        network = QNetwork(config.network, task.spec, derive_key(seed, "network")).to(self.device)
        self.learner = build_learner(config, network, self.replay, self.device, listener)
        key, stack = derive_key(seed, "explore"), config.network.frame_stack
        self.actor = Actor(lanes, self.learner.deciding, algorithm.epsilon, key, stack, network.noise_width)
        self.is_exact = isinstance(lanes, RetraceableLanes) and config.checkpoint.replay

    def begin(self) -> None:
        if self.config.train.init_from:
            self._take_weights_from(self.config.train.init_from)
        everyone = list(range(self.lanes.count))
        self.episodes.begin(everyone)
        self.actor.begin_episodes(everyone)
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
            "actor": self.actor.state(),
            "replay": self.replay.state() if self.config.checkpoint.replay else None,
            "learn_after": self.cadence.learn_after,
            "is_exact": self.is_exact,
        }

    def restore(self, state: State, listener: Listener) -> None:
        require_same_spaces(self.task, msgspec.convert(state["task"], TaskSpec), "env")
        self.learner.restore(state["learner"])
        cut = self.episodes.restore(state["episodes"])
        self.actor.restore(state["actor"])
        self.actor.begin_episodes(cut)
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
        for name in ("hidden", "head", "dueling", "layer_norm", "noisy", "standardize", "frame_stack", "channels"):
            if (theirs := getattr(donor.config, name)) != getattr(self.config.network, name):
                setting = f"network.{name}={msgspec.json.encode(theirs).decode()}"
                raise ConfigError("train.init_from", f"those weights need {setting}")
        for network in (self.learner.network, self.learner.target_network):
            network.load_arrays(donor.arrays())


_CUT = (
    "the resume is not exact: in {count} of {lanes} lanes the open episode cannot be rebuilt from its seed and "
    "actions, and is cut as truncated"
)
_NO_REPLAY = "the resume is not exact: the checkpoint holds no replay, so learning waits while a new one fills"


def require_same_spaces(task: Task, trained: TaskSpec, key: str) -> None:
    if (task.spec.observation, task.spec.action) != (trained.observation, trained.action):
        theirs, ours = trained.describe(), task.spec.describe()
        difference = "as many in other spaces" if theirs == ours else ours
        raise ConfigError(key, f"the weights are for {theirs}, and {task.config.name} has {difference}")
