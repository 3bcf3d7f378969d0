"""Every setting, with its type, range, default and meaning.

`make docs` turns this into docs/config.md's tables and rlrun.schema.json. A docstring that ends in "Default: ..."
says in words what `resolve.py` chooses.
"""

from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta, Struct, field

_LARGEST = 1e30  # a bound keeps out NaN and infinity too, and this one fits float32

Count = Annotated[int, Meta(ge=0, le=2**62)]
Positive = Annotated[int, Meta(ge=1, le=2**62)]
Size = Annotated[int, Meta(ge=1, le=2**20)]  # of something that is allocated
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
    """Anything that `gymnasium.make` takes, `package:Id` too. For `pettingzoo`, a module or an id of its own."""
    factory: Reference | None = None
    """Instead of `id`: `module:name` of a callable that returns one environment."""
    api: Literal["gymnasium", "atari", "pettingzoo", "gymnasium-team", "mappo"] = "gymnasium"
    """Or `atari`; for a [team](teams.md), `pettingzoo`, `gymnasium-team` or `mappo`."""
    kwargs: dict[str, Any] = field(default_factory=dict)
    """Passed to either."""
    wrappers: tuple[Reference | Wrapper, ...] = ()
    """Each `module:Class`, or `{type: module:Class, kwargs: {...}}`."""
    max_episode_steps: Positive | None = None
    """A step limit, as truncation. Default: the registered limit"""
    limit_is_truncation: bool = False
    """Corrects an environment that reports that limit as termination."""
    num_envs: Size = 1
    """Lanes."""
    stepping: Literal["each", "native", "table"] = "each"
    """`each`, `native` or `table`."""
    workers: Count = 0
    """Processes that step the lanes; 0 is this one."""
    worker_timeout: Duration = "60s"
    """How long a worker may take for one step of its lanes."""
    team_reward: Literal["sum", "mean"] = "sum"
    """Or `mean`, where every agent gets a copy of one reward."""
    one_hot_actions: bool = False
    """For `mappo`: `step` takes one-hot rows."""
    timeout_mask: Annotated[int, Meta(ge=0, le=1)] = 0
    """For `mappo`: the value of `bad_mask` at a time-out."""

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
    """A [folder, a file, a glob](episodes.md#which-files), or a list of them."""
    max_episodes: Positive | None = None
    """Reads no more than this many."""
    validation: Annotated[float, Meta(ge=0, lt=1)] = 0.1
    """The share of episodes that is held out."""
    on_error: Literal["fail", "skip"] = "fail"
    """`fail`, or `skip`: leave out each faulty episode, count it and name it."""
    pad_states: bool = False
    """Shorter states end in zeros, in training and in every exported policy."""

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
    quantiles: Size | None = None

    @property
    def atoms(self) -> int:
        return self.quantiles or 1


class NetworkConfig(Section, frozen=True):
    hidden: tuple[Size, ...] = (64, 64)
    """Widths of the hidden layers, after the torso that images get. `[]` is a linear model, or a table for a discrete
    observation. Default: `[64, 64]`; for Atari, `[512]`; offline, `[128, 64]`"""
    head: Head = Head()
    """Or `{type: quantile, quantiles: 32}`. Default: `{type: scalar}`"""
    dueling: bool = False
    """Value and advantages from the last hidden layer. Advantages are centred over all actions, legal or not."""
    layer_norm: bool = False
    """In each hidden layer."""
    noisy: bool = False
    """Learned noise in every dense layer."""
    initial_q: Number = 0.0
    """Added to the output bias. A high value drives exploration."""
    standardize: bool = False
    """Scales Box inputs to mean 0 and deviation 1, as measured once over the steps before the first update. Inputs that
    were constant, or only 0 and 1, stay as they are. [Offline](offline.md#scaling) differs a little. Use it where
    inputs are far from unit size. Default: false; offline, true"""
    frame_stack: Size = 1
    """The network sees this many of the latest observations, of any kind. Default: 1; for Atari, 4"""
    channels: Literal["auto", "first", "last"] = "auto"
    """`first` or `last`, where an image's shape misleads `auto`."""
    last_action: bool = False
    """The agent's previous action as an input."""
    mixer: Literal["none", "vdn", "qmix"] = "none"
    """For a team: `none` (independent learners), `vdn` or `qmix`."""
    mixer_width: Size = 32
    """Of QMIX's hidden layer. The layers that make its weights are twice as wide."""
    share: bool = True
    """One network for all agents, told apart by their index."""


class AlgorithmConfig(Section, frozen=True):
    double: bool = True
    """The online network selects the next action and the target network values it."""
    gamma: Share = 0.99
    """The discount."""
    n_step: Positive | None = None
    """Rewards in each target. Longer windows learn control tasks sooner, and bias the values of table-like ones while
    exploring. Default: 1 offline or if the observation holds only discrete choices, else 5"""
    lr: AboveZero | LrSchedule = LrSchedule()
    """Adam's rate; a schedule. Default: 2e-3 (offline, 5e-3) to 5e-5 over the whole run"""
    epsilon: Share | EpsilonSchedule = EpsilonSchedule()
    """The chance of a random legal action; a schedule. Default: 1 to 0.05 over 30% of the run; 0 for a noisy network"""
    batch_size: Size = 128
    """Transitions in each update, each with all of its agents."""
    learning_starts: Count = 1000
    """Steps before the first update. It also waits for a whole n-step transition."""
    train_freq: Positive = 4
    """Steps between rounds of updates, whatever `num_envs` is."""
    gradient_steps: Positive = 1
    """Updates in each round."""
    target_sync_updates: Positive = 100
    """Updates between syncs of the target network. Default: 100; offline, 1"""
    target_tau: Annotated[float, Meta(gt=0, le=1)] = 1.0
    """Below 1: Polyak averaging at each sync. Default: 1; offline, 0.02"""
    loss: Literal["huber", "mse"] = "huber"
    """Or `mse`, the squared error."""
    grad_clip: AboveZero | None = 10.0
    """The gradient's largest norm, or null."""
    adam_eps: AboveZero = 1e-8
    """Adam's epsilon."""
    weight_decay: Share = 0.0
    """Each update shrinks all weights by this times `lr`, as in AdamW. It helps where the same few episodes are seen
    many times, as offline."""
    munchausen: bool = False
    """The Munchausen target, in place of Double's."""
    munchausen_alpha: Share = 0.9
    """The scale of its bonus."""
    munchausen_tau: AboveZero = 0.03
    """Its temperature."""
    munchausen_floor: Annotated[float, Meta(ge=-_LARGEST, le=0)] = -1.0
    """Its lowest value of tau · log π."""
    cql: NonNegative = 0.0
    """Offline: the weight of the [CQL penalty](offline.md#cql)."""

    @property
    def window(self) -> int:
        assert self.n_step is not None, "`resolve_for_task` chooses it"
        return self.n_step


class ReplayConfig(Section, frozen=True):
    capacity: Positive = 100_000
    """Slots over all lanes. Each step takes one, and each episode's end one more."""
    device: Literal["auto", "cpu"] = "auto"
    """The network's, or `cpu` for a replay too large for the GPU."""
    prioritized: bool = False
    """Draws transitions by their last error."""
    alpha: Share = 0.6
    """With priorities: 0 is uniform, 1 proportional to the error."""
    beta: Share | BetaSchedule = BetaSchedule()
    """With priorities: how far importance weights undo their bias; a schedule. Default: 0.4 to 1 over the whole run"""


class TrainConfig(Section, frozen=True):
    steps: Positive | None = DEFAULT_STEPS
    """Environment steps over all lanes; offline, updates. Default: 100,000; offline, 10,000; null if `episodes` or
    `time_limit` is given"""
    episodes: Positive | None = None
    """Finished training episodes."""
    time_limit: Duration | None = None
    """A duration, counted for each command."""
    stop_at_return: Number | None = None
    """Stops at the first evaluation that reaches it."""
    init_from: str | None = None
    """A run or a weights file to start from. The spaces and the network must match."""


class EvalConfig(Section, frozen=True):
    every: Count | None = None
    """Steps between evaluations. There is one at the end too; with 0 or null, only that one. Default: a twentieth of
    the run, at least 1,000"""
    episodes: Count = 10
    """For each evaluation. 0 turns evaluation off during training."""
    epsilon: Share = 0.0
    """Exploration while evaluating."""
    max_episode_steps: Positive | None = None
    """A cap that always exists. Default: the environment's limit, else 10,000"""
    env: dict[str, Any] | None = None
    """Keys as in `env`, laid over it. Offline, the environment to evaluate in."""
    scorer: Reference | None = None
    """`module:name` of a function that takes a policy and returns the number to judge it by."""


class CheckpointConfig(Section, frozen=True):
    every: Duration | None = "60s"
    """A duration, or null for none but the first and last."""
    replay: bool = True
    """False: smaller, but the resume is no longer exact."""


class LogConfig(Section, frozen=True):
    every: Positive = 1000
    """Steps between rows of `metrics.jsonl`. Default: a hundredth of the run, at least 100"""
    tensorboard: bool = False
    """Also writes the metrics for [TensorBoard](runs.md#tensorboard)."""


class Config(Section, frozen=True):
    seed: Count = 0
    """Of every random stream."""
    device: Device = "auto"
    """`auto` (CUDA where there is one, unless `backend` is `fused`), `cpu`, `cuda`, `cuda:1`."""
    backend: Literal["auto", "fused", "torch"] = "auto"
    """`fused`, `torch`, or `auto`: fused on a CPU [where it applies](agent.md#which-learner-runs)."""
    threads: Annotated[int, Meta(ge=1, le=1024)] = 1
    """For torch and BLAS. Small networks are fastest with one."""
    env: EnvConfig = EnvConfig()
    """Where experience comes from; see [environments.md](environments.md)."""
    data: DataConfig | None = None
    """Instead of `env`: learn from logged episodes; see [offline.md](offline.md)."""
    shaping: tuple[AnyTerm, ...] = ()
    """A list of [terms](shaping.md). Default: none; for Atari, `clip`"""
    network: NetworkConfig = NetworkConfig()
    """See [agent.md](agent.md)."""
    algorithm: AlgorithmConfig = AlgorithmConfig()
    """How the network learns."""
    replay: ReplayConfig = ReplayConfig()
    """What it learns from."""
    train: TrainConfig = TrainConfig()
    """The first limit reached stops the run. With several lanes, a count may pass its limit by less than `num_envs`."""
    eval: EvalConfig = EvalConfig()
    """What chooses the best weights."""
    checkpoint: CheckpointConfig = CheckpointConfig()
    """See [runs.md](runs.md#checkpoints)."""
    log: LogConfig = LogConfig()
    """See [runs.md](runs.md)."""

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
