"""Every setting, with its type, range and default. docs/config.md says what each one does."""

from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta, Struct, field

_LARGEST = 1e30  # a bound keeps out NaN and infinity too, and this one fits float32

Count = Annotated[int, Meta(ge=0, le=2**62)]
Positive = Annotated[int, Meta(ge=1, le=2**62)]
Number = Annotated[float, Meta(ge=-_LARGEST, le=_LARGEST)]
NonNegative = Annotated[float, Meta(ge=0, le=_LARGEST)]
AboveZero = Annotated[float, Meta(gt=0, le=_LARGEST)]
Share = Annotated[float, Meta(ge=0, le=1)]
Reference = Annotated[str, Meta(pattern=r"^[\w.]+:[\w.]+$")]
Device = Annotated[str, Meta(pattern=r"^(auto|cpu|cuda(:\d+)?)$")]
Duration = NonNegative | Annotated[str, Meta(pattern=r"^\d+(\.\d+)? ?[smh]?$")]

DEFAULT_STEPS = 100_000


def seconds(duration: float | str) -> float:
    if isinstance(duration, str):
        return float(duration.rstrip("smh")) * {"m": 60, "h": 3600}.get(duration[-1], 1)
    return duration


class Section(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Schedule(Section, frozen=True):
    """A straight line from `start` to `end` over `steps` environment steps, and `end` from there on."""

    default_share: ClassVar[float] = 1.0  # of `train.steps`, where `steps` is not given

    start: float
    end: float
    steps: Positive | None = None


class LrSchedule(Schedule, frozen=True):
    start: AboveZero = 2e-3
    end: NonNegative = 5e-5


class EpsilonSchedule(Schedule, frozen=True):
    default_share: ClassVar[float] = 0.3

    start: Share = 1.0
    end: Share = 0.05


class BetaSchedule(Schedule, frozen=True):
    start: Share = 0.4
    end: Share = 1.0


def value_at(setting: float | Schedule, step: int) -> float:
    if not isinstance(setting, Schedule):
        return setting
    if setting.steps is None or step >= setting.steps:
        return setting.end
    return setting.start + (setting.end - setting.start) * step / setting.steps


class Wrapper(Section, frozen=True):
    type: Reference
    kwargs: dict[str, Any] = field(default_factory=dict)


class EnvConfig(Section, frozen=True):
    id: str | None = None
    factory: Reference | None = None
    api: Literal["gymnasium", "atari", "pettingzoo", "gymnasium-team", "mappo"] = "gymnasium"
    kwargs: dict[str, Any] = field(default_factory=dict)
    wrappers: tuple[Reference | Wrapper, ...] = ()
    max_episode_steps: Positive | None = None
    limit_is_truncation: bool = False
    num_envs: Positive = 1
    stepping: Literal["each", "native", "table"] = "each"
    workers: Count = 0
    worker_timeout: Duration = "60s"
    team_reward: Literal["sum", "mean"] = "sum"
    one_hot_actions: bool = False
    timeout_mask: Annotated[int, Meta(ge=0, le=1)] = 0

    @property
    def is_team(self) -> bool:
        return self.api not in ("gymnasium", "atari")

    @property
    def name(self) -> str:
        return self.id or self.factory or ""

    @property
    def name_key(self) -> str:
        return "env.id" if self.id else "env.factory"


class DataConfig(Section, frozen=True):
    path: str | Annotated[tuple[str, ...], Meta(min_length=1)]
    max_episodes: Positive | None = None
    validation: Annotated[float, Meta(ge=0, lt=1)] = 0.1
    on_error: Literal["fail", "skip"] = "fail"
    pad_states: bool = False

    @property
    def paths(self) -> tuple[str, ...]:
        return (self.path,) if isinstance(self.path, str) else self.path


class Term(Section, frozen=True, tag_field="type"):
    pass


class GoalDistance(Term, frozen=True, tag="goal_distance"):
    scale: Number = 1.0


class Potential(Term, frozen=True, tag="potential"):
    function: Reference


class GridProgress(Term, frozen=True, tag="grid_progress"):
    pass


class Outcome(Term, frozen=True, tag="outcome"):
    success: Number = 0.0
    failure: Number = 0.0


class Terminal(Term, frozen=True, tag="terminal"):
    reward: Number


class EveryStep(Term, frozen=True, tag="step"):
    reward: Number


class Stall(Term, frozen=True, tag="stall"):
    reward: Number


class Scale(Term, frozen=True, tag="scale"):
    factor: Number


class Clip(Term, frozen=True, tag="clip"):
    low: Number = -1.0
    high: Number = 1.0


class Function(Term, frozen=True, tag="function"):
    function: Reference


AnyTerm = GoalDistance | Potential | GridProgress | Outcome | Terminal | EveryStep | Stall | Scale | Clip | Function


class Head(Section, frozen=True):
    type: Literal["scalar", "quantile"] = "scalar"
    quantiles: Positive | None = None

    @property
    def atoms(self) -> int:
        return self.quantiles or 1


class NetworkConfig(Section, frozen=True):
    hidden: tuple[Positive, ...] = (64, 64)
    head: Head = Head()
    dueling: bool = False
    layer_norm: bool = False
    noisy: bool = False
    initial_q: Number = 0.0
    standardize: bool = False
    frame_stack: Positive = 1
    channels: Literal["auto", "first", "last"] = "auto"
    last_action: bool = False
    mixer: Literal["none", "vdn", "qmix"] = "none"
    mixer_width: Positive = 32
    share: bool = True


class AlgorithmConfig(Section, frozen=True):
    double: bool = True
    gamma: Share = 0.99
    n_step: Positive | None = None
    lr: AboveZero | LrSchedule = LrSchedule()
    epsilon: Share | EpsilonSchedule = EpsilonSchedule()
    batch_size: Positive = 128
    learning_starts: Count = 1000
    train_freq: Positive = 4
    gradient_steps: Positive = 1
    target_sync_updates: Positive = 100
    target_tau: Annotated[float, Meta(gt=0, le=1)] = 1.0
    loss: Literal["huber", "mse"] = "huber"
    grad_clip: AboveZero | None = 10.0
    adam_eps: AboveZero = 1e-8
    munchausen: bool = False
    munchausen_alpha: Share = 0.9
    munchausen_tau: AboveZero = 0.03
    munchausen_floor: Annotated[float, Meta(ge=-_LARGEST, le=0)] = -1.0
    cql: NonNegative = 0.0

    @property
    def window(self) -> int:
        assert self.n_step is not None, "`resolve_for_task` chooses it"
        return self.n_step


class ReplayConfig(Section, frozen=True):
    capacity: Positive = 100_000
    device: Literal["auto", "cpu"] = "auto"
    prioritized: bool = False
    alpha: Share = 0.6
    beta: Share | BetaSchedule = BetaSchedule()


class TrainConfig(Section, frozen=True):
    steps: Positive | None = DEFAULT_STEPS
    episodes: Positive | None = None
    time_limit: Duration | None = None
    stop_at_return: Number | None = None
    init_from: str | None = None


class EvalConfig(Section, frozen=True):
    every: Count | None = None
    episodes: Count = 10
    epsilon: Share = 0.0
    max_episode_steps: Positive | None = None
    env: dict[str, Any] | None = None
    scorer: Reference | None = None


class CheckpointConfig(Section, frozen=True):
    every: Duration | None = "60s"
    replay: bool = True


class LogConfig(Section, frozen=True):
    every: Positive = 1000
    tensorboard: bool = False


class Config(Section, frozen=True):
    seed: Count = 0
    device: Device = "auto"
    backend: Literal["auto", "fused", "torch"] = "auto"
    threads: Annotated[int, Meta(ge=1, le=1024)] = 1
    env: EnvConfig = EnvConfig()
    data: DataConfig | None = None
    shaping: tuple[AnyTerm, ...] = ()
    network: NetworkConfig = NetworkConfig()
    algorithm: AlgorithmConfig = AlgorithmConfig()
    replay: ReplayConfig = ReplayConfig()
    train: TrainConfig = TrainConfig()
    eval: EvalConfig = EvalConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    log: LogConfig = LogConfig()

    @property
    def name(self) -> str:
        return ", ".join(self.data.paths) if self.data else self.env.name

    @property
    def has_env(self) -> bool:
        """Whether there is one to evaluate in."""
        return self.data is None or bool(self.eval.env)

    @property
    def can_be_judged(self) -> bool:
        return self.has_env or bool(self.eval.scorer)
