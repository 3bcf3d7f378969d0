"""The one agent: a source of experience with its replay, a learner, and the schedule between them."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from time import perf_counter

import msgspec

from rlrun.config.defaults import TRAINED_EPSILON
from rlrun.config.schema import Config, Schedule, follows, value_at
from rlrun.envs.team_size import for_team
from rlrun.learners.background import BackgroundLearning
from rlrun.learners.learner import Learner
from rlrun.networks.network import Network
from rlrun.policy.weights import description_of
from rlrun.records import Counters, Listener
from rlrun.records.state import AgentState
from rlrun.training.inherited import initial_weights, take_weights
from rlrun.training.scaling import Scaling
from rlrun.training.schedule import UpdateSchedule
from rlrun.training.sources.dataset import DatasetSource
from rlrun.training.sources.env import EnvSource
from rlrun.training.sources.source import Source
from rlrun.training.warm_start import EPSILON_IF_CHANGED, Record, WarmStart


@dataclass
class Agent:
    """`builder.build_agent` makes one. Call `begin` or `load_state_dict` next."""

    config: Config
    source: Source
    learner: Learner
    scaling: Scaling
    schedule: UpdateSchedule
    counters: Counters
    seconds_before: float
    """The time that the run's earlier commands took."""
    env_source: EnvSource | None = None
    """`source` again, if the run plays."""
    dataset_source: DatasetSource | None = None
    """`source` again, if the run is offline."""
    background: BackgroundLearning | None = None
    past_network: Network | None = None
    """In self-play, the earlier weights that the actor plays some games against."""
    warm_start: WarmStart = field(default_factory=WarmStart)
    _is_learning: bool = False
    _kept_its_arithmetic: bool = True

    @property
    def seconds(self) -> dict[str, float]:
        """The time spent in each phase of the loop. Collecting and learning add to it."""
        return self.source.seconds

    @property
    def teams(self) -> list["Agent"]:
        """The agents that each have one network and one replay: this one, or one for each of several sides."""
        return [self]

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
    def lr(self) -> float:
        lr = self._value_now(self.lr_setting)
        return lr * self.warm_start.rate_factor(self.counters.steps) if self.begins_gently else lr

    @cached_property
    def begins_gently(self) -> bool:
        """Whether the rate of a warm start ramps up. It does not with logged episodes, or if `lr` is one number."""
        config = self.config
        return bool(config.train.init_from and not config.data and isinstance(config.algorithm.lr, Schedule))

    def begin(self) -> None:
        """Weights from `train.init_from` come with the scaling that they were trained under."""
        if self.config.train.init_from:
            self._start_from(self.config.train.init_from)
        self._rescale(self.scaling.begin)
        if not self.config.train.init_from:  # Inherited weights play as they did, until their first update.
            self._rescale(self._set_temperature)
        self.learner.target_network.load_arrays(self.learner.network.arrays())
        self.source.begin()

    def follow(self, warm_start: WarmStart) -> None:
        """Takes the finding on inherited weights. If the task has changed, epsilon starts high again."""
        self.warm_start = warm_start
        if warm_start.has_changed and self.env_source and not self.config.data:
            actor = self.env_source.actor
            if isinstance(epsilon := actor.exploration.epsilon, Schedule) and epsilon.start == TRAINED_EPSILON:
                epsilon = msgspec.structs.replace(epsilon, start=EPSILON_IF_CHANGED)
                actor.exploration = replace(actor.exploration, epsilon=epsilon)

    def learn(self, updates: int) -> None:
        """Refits the scaling if that is due, and makes this many updates."""
        started = perf_counter()
        if self.counters.steps >= self.scaling.next_step:
            self._rescale(self.scaling.fit_new_steps)
        if updates and self.source.replay.is_empty:
            self.schedule.skip_due_updates()
        elif updates:
            self._is_learning = True
            self.wait_for_learner()
            if not self.learner.updates:
                self._rescale(self.scaling.fit_before_first_update)
                self._rescale(self._set_temperature)
            if self.config.mixes_moves:
                self._anneal_mixing()
            (self.background or self.learner).learn(updates, self.lr, self._value_now(self.beta_setting))
            self.schedule.mark_served()
            self._is_learning = False
        self.source.seconds["learn"] += perf_counter() - started

    def pretrain(self) -> None:
        """Makes one of `data.pretrain_updates`, for which the replay draws logged steps alone."""
        started = perf_counter()
        self._is_learning = True
        self.learner.learn(1, self.lr)
        if self.background:
            self.background.catch_up()
        self._is_learning = False
        self.source.seconds["learn"] += perf_counter() - started

    def wait_for_learner(self) -> None:
        """Under `train.overlap`, this comes before any use of the learner and any write to the replay."""
        if self.background:
            self.background.wait()

    def complete_cycle(self) -> None:
        """After a failure or a signal, stores the completed steps and makes the updates that they are due."""
        if self.env_source:
            self.wait_for_learner()
            self.env_source.add_whole_steps()
            self.learn(self.schedule.updates_due())
            self.wait_for_learner()

    def state_dict(self) -> AgentState:
        return {
            "counters": asdict(self.counters),
            "warm_start": msgspec.to_builtins(self.warm_start),
            "arithmetic": self._arithmetic() if self._kept_its_arithmetic else "",
            "source": self.source.state_dict(),
            "learner": self.learner.state_dict(),
            "schedule": self.schedule.state_dict(),
            "background": self.background.state_dict() if self.background else None,
            "scaling": self.scaling.state_dict(),
        }

    def load_state_dict(self, state: AgentState, listener: Listener) -> None:
        self.source.require_same_as(state["source"])
        vars(self.counters).update(state["counters"])
        if self.follows_time:  # The earlier commands may have gone by counts.
            self.counters.seconds = self.seconds_before
        self.learner.load_state_dict(state["learner"])
        self.follow(msgspec.convert(state["warm_start"], WarmStart))
        self._kept_its_arithmetic = state["arithmetic"] in (None, self._arithmetic()) or not self.counters.steps
        if self.background:
            self.background.load_state_dict(state["background"])
        self.schedule.load_state_dict(state["schedule"])
        self.source.load_state_dict(state["source"], listener)
        self.scaling.load_state_dict(state["scaling"])
        if self.env_source and state["source"].get("replay") is None:
            self.schedule.warm_up_again()

    @cached_property
    def lr_setting(self) -> float | Schedule:
        return self.config.train.with_length(self.config.algorithm.lr, self.seconds_before)

    @cached_property
    def beta_setting(self) -> float | Schedule:
        return self.config.train.with_length(self.config.replay.beta, self.seconds_before)

    @cached_property
    def _alpha_setting(self) -> float | Schedule:
        return self.config.train.with_length(self.config.algorithm.munchausen_alpha, self.seconds_before)

    def _anneal_mixing(self) -> None:
        """The policy is held close to the target network's. If that moved faster than it can learn, it would cycle."""
        self.learner.alpha.fill_(self._value_now(self._alpha_setting))
        slowing = min(self.lr / value_at(self.lr_setting, 0), 1)
        self.learner.target_tau[()] = self.config.algorithm.target_tau * slowing

    def _set_temperature(self) -> None:
        """Mixed moves follow the Munchausen policy. Every other policy is greedy."""
        network = self.learner.network
        network.temperature.copy_(network.value_unit * self.config.algorithm.munchausen_tau * self.config.mixes_moves)

    def _value_now(self, setting: float | Schedule) -> float:
        counters = self.counters
        return value_at(setting, counters.steps, counters.episodes, counters.seconds)

    def _rescale(self, change: Callable[[], None]) -> None:
        """Changes the scaling while the learner is idle and no checkpoint can be taken."""
        was_learning = self._is_learning
        self._is_learning = True
        self.wait_for_learner()
        change()
        if self.background:
            self.background.catch_up()
        self._is_learning = was_learning

    def _arithmetic(self) -> str:
        """Names the settings that a resume may change, but that change the rounding."""
        train, device = self.config.train, self.learner.network.device.type
        return f"{self.learner.name} {device} {self.config.threads} {train.conv_dtype} {train.overlap}"

    def _start_from(self, run_or_file: str) -> None:
        network = self.learner.network
        saved = initial_weights(run_or_file, network.task.side)
        trained, task = description_of(saved)
        task = for_team(trained, task, network.task, "train.init_from")
        # The global state concerns the mixer alone, which may be new.
        self.source.require_fitting(
            msgspec.structs.replace(task, state_width=network.task.state_width), "train.init_from"
        )
        take_weights(network, saved)
        self.warm_start = WarmStart(msgspec.convert(saved["record"], Record))


def device_of(state: AgentState) -> str | None:
    """Gives the kind of device that a saved agent has trained on, unless its arithmetic has changed on the way."""
    arithmetic = state["arithmetic"]
    return arithmetic.split()[1] if arithmetic else None
