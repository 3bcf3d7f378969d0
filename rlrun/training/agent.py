"""The one agent: a source of experience with its replay, a learner, and the schedule between them."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property

import msgspec

from rlrun.config.defaults import TRAINED_EPSILON
from rlrun.config.schema import Config, Schedule, follows, value_at
from rlrun.envs.calls import EnvCall
from rlrun.learners.background import BackgroundLearning
from rlrun.learners.learner import Learner
from rlrun.policy.weights import description_of
from rlrun.records import Counters, Listener, StateDict
from rlrun.training.dataset_source import DatasetSource
from rlrun.training.env_source import EnvSource
from rlrun.training.inherited import initial_weights, take_weights
from rlrun.training.scaling import Scaling
from rlrun.training.schedule import UpdateSchedule
from rlrun.training.warm_start import EPSILON_IF_CHANGED, Record, WarmStart


@dataclass
class Agent:
    """`builder.build_agent` makes one. Call `begin` or `load_state_dict` next."""

    config: Config
    source: EnvSource | DatasetSource
    learner: Learner
    schedule: UpdateSchedule
    counters: Counters
    seconds_before: float = 0.0
    """The time that the run's earlier commands took."""
    background: BackgroundLearning | None = None
    scaling: Scaling | None = None
    """A data set has none, since its source fits everything once."""
    warm_start: WarmStart = field(default_factory=WarmStart)
    _is_learning: bool = False
    _kept_its_arithmetic: bool = True

    @property
    def is_whole(self) -> bool:
        """Is false in the middle of adding a rollout or of learning, where the agent cannot be saved."""
        return not (self._is_learning or self.source.is_adding or (self.background and self.background.has_failed))

    @property
    def is_exact(self) -> bool:
        """Whether a resume gives the bits of an unbroken run. CUDA's kernels do not promise the same bits twice."""
        is_on_cpu = self.learner.network.device.type == "cpu"
        return self.source.is_exact and self._kept_its_arithmetic and is_on_cpu and not self.follows_time

    @property
    def follows_time(self) -> bool:
        """Whether a schedule goes by the clock. No two such runs are alike."""
        return any(follows(schedule, "seconds") for schedule in self.config.schedules.values())

    @property
    def is_pretraining(self) -> bool:
        return bool(self.config.data and self.learner.updates < self.config.data.pretrain_updates)

    @property
    def stage(self) -> int:
        """How far an environment's curriculum has come."""
        return self.source.open_episodes.stage if isinstance(self.source, EnvSource) else 0

    @property
    def calls(self) -> list[EnvCall]:
        """The calls by which callbacks have changed the environment."""
        return self.source.calls if isinstance(self.source, EnvSource) else []

    @property
    def epsilon(self) -> float | None:
        return self.source.actor.epsilon if isinstance(self.source, EnvSource) else None

    @property
    def lr(self) -> float:
        lr = self._value_now(self._lr)
        return lr * self.warm_start.rate_factor(self.counters.steps) if self.begins_gently else lr

    @cached_property
    def begins_gently(self) -> bool:
        """Logged episodes fill the replay from the start, and a rate that is a plain number is taken as it stands."""
        config = self.config
        return bool(config.train.init_from and not config.data and isinstance(config.algorithm.lr, Schedule))

    def begin(self) -> None:
        """Weights from `train.init_from` come with the scaling that they were trained under."""
        source, network = self.source, self.learner.network
        if self.config.train.init_from:
            self._start_from(self.config.train.init_from)
        elif isinstance(source, DatasetSource):
            source.fit_scaling(network)
        self.learner.target_network.load_arrays(network.arrays())
        if self.scaling:
            self._rescale(self.scaling.begin)
        if isinstance(source, DatasetSource):
            source.scale_rewards(float(network.value_unit))
        else:
            source.begin()

    def follow(self, warm_start: WarmStart) -> None:
        """In a task that has changed, the low epsilon of a warm start gives way to a new exploration."""
        self.warm_start = warm_start
        if warm_start.has_changed and isinstance(self.source, EnvSource) and not self.config.data:
            actor = self.source.actor
            if isinstance(epsilon := actor.exploration.epsilon, Schedule) and epsilon.start == TRAINED_EPSILON:
                epsilon = msgspec.structs.replace(epsilon, start=EPSILON_IF_CHANGED)
                actor.exploration = replace(actor.exploration, epsilon=epsilon)

    def learn(self, updates: int) -> None:
        if self.scaling and self.counters.steps >= self.scaling.next_step:
            self._rescale(self.scaling.fit_new_steps)
        if not updates:
            return
        if self.source.replay.is_empty:
            self.schedule.skip_due_updates()
            return
        self._is_learning = True
        self.wait_for_learner()
        if self.scaling and not self.learner.updates:
            self._rescale(self.scaling.fit_before_first_update)
        elif not self.learner.updates and self.config.train.init_from and isinstance(self.source, DatasetSource):
            self.source.adapt_scaling(self.learner.network, self.learner.target_network)
        (self.background or self.learner).learn(updates, self.lr, self._value_now(self._beta))
        self.schedule.mark_served()
        self._is_learning = False

    def pretrain(self) -> None:
        """Makes one of `data.pretrain_updates`, for which the replay draws logged steps alone."""
        self._is_learning = True
        self.learner.learn(1, self.lr)
        self._is_learning = False

    def wait_for_learner(self) -> None:
        """Under `train.overlap`, this comes before any use of the learner and any write to the replay."""
        if self.background:
            self.background.wait()

    def complete_cycle(self) -> None:
        """Follows a failure, and takes in the whole steps from before it."""
        if isinstance(self.source, EnvSource):
            self.wait_for_learner()
            self.source.add_whole_steps()
            self.learn(self.schedule.updates_due())
            self.wait_for_learner()

    def state_dict(self) -> StateDict:
        parts = {name: getattr(self, name).state_dict() for name in ("source", "learner", "schedule")}
        parts["background"] = self.background and self.background.state_dict()
        parts["scaling"] = self.scaling and self.scaling.state_dict()
        return {
            "counters": asdict(self.counters),
            "warm_start": msgspec.to_builtins(self.warm_start),
            "arithmetic": self._arithmetic() if self._kept_its_arithmetic else "",
            **parts,
        }

    def load_state_dict(self, state: StateDict, listener: Listener) -> None:
        self.source.require_same_as(state["source"])
        vars(self.counters).update(state["counters"])
        if self.follows_time:  # The earlier commands may have gone by counts.
            self.counters.seconds = self.seconds_before
        self.learner.load_state_dict(state["learner"])
        self.follow(msgspec.convert(state["warm_start"], WarmStart))
        self._kept_its_arithmetic = (
            state.get("arithmetic", self._arithmetic()) == self._arithmetic() or not self.counters.steps
        )
        if self.background:
            self.background.load_state_dict(state.get("background"))
        self.schedule.load_state_dict(state["schedule"])
        self.source.load_state_dict(state["source"], listener)
        if self.scaling:
            self.scaling.load_state_dict(state.get("scaling"))
        if isinstance(self.source, DatasetSource):
            self.source.scale_rewards(float(self.learner.network.value_unit))
        elif state["source"]["replay"] is None:
            self.schedule.warm_up_again()

    @cached_property
    def _lr(self) -> float | Schedule:
        return self.config.train.with_length(self.config.algorithm.lr, self.seconds_before)

    @cached_property
    def _beta(self) -> float | Schedule:
        return self.config.train.with_length(self.config.replay.beta, self.seconds_before)

    def _value_now(self, setting: float | Schedule) -> float:
        counters = self.counters
        return value_at(setting, counters.steps, counters.episodes, counters.seconds)

    def _rescale(self, change: Callable[[], None]) -> None:
        was_learning, self._is_learning = self._is_learning, True
        self.wait_for_learner()
        change()
        if self.background:
            self.background.catch_up()
        self._is_learning = was_learning

    def _arithmetic(self) -> str:
        """Lists what a resume may change although it changes the bits."""
        train, device = self.config.train, self.learner.network.device.type
        return f"{self.learner.name} {device} {self.config.threads} {train.conv_dtype} {train.overlap}"

    def _start_from(self, run_or_file: str) -> None:
        _, task = description_of(saved := initial_weights(run_or_file))
        network = self.learner.network
        # The global state concerns the mixer alone, which may be new.
        self.source.require_fitting(
            msgspec.structs.replace(task, state_width=network.task.state_width), "train.init_from"
        )
        take_weights(network, saved)
        self.warm_start = WarmStart(msgspec.convert(saved.get("record", {}), Record))


def device_of(state: StateDict) -> str | None:
    """Gives the kind of device that a saved agent has trained on, unless its arithmetic has changed on the way."""
    arithmetic: str | None = state.get("arithmetic")
    return arithmetic.split()[1] if arithmetic else None
