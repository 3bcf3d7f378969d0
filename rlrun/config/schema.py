"""Every setting, with its type, range, default and meaning.

These are the defaults for a plain Gymnasium task, and `defaults.py` has those that differ elsewhere. `make docs` turns
both into docs/config.md's tables and rlrun.schema.json.
"""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType, field, structs

_LARGEST = 1e30  # a bound keeps out NaN and infinity too, and this one fits float32

Count = Annotated[int, Meta(ge=0, le=2**62)]
Positive = Annotated[int, Meta(ge=1, le=2**62)]
Size = Annotated[int, Meta(ge=1, le=2**20)]  # of something that is allocated
# msgspec 0.23 corrupts memory where a union has both a Literal and a tuple[Size, Size].
Sides = Annotated[tuple[Size, ...], Meta(min_length=2, max_length=2)]
Number = Annotated[float, Meta(ge=-_LARGEST, le=_LARGEST)]
NonNegative = Annotated[float, Meta(ge=0, le=_LARGEST)]
AboveZero = Annotated[float, Meta(gt=0, le=_LARGEST)]
Share = Annotated[float, Meta(ge=0, le=1)]
ShareAboveZero = Annotated[float, Meta(gt=0, le=1)]
# config/objects.py gives the second form to a Python object that has no name.
_REFERENCE = r"(?![\w.]*\.py$)\w[\w.]*[:.][\w.]+|[\w.]+:[\w.]+@[0-9a-f]{8}"
Reference = Annotated[str, Meta(pattern=f"^({_REFERENCE})$")]
TorsoName = Annotated[str, Meta(pattern=f"^(auto|impala|{_REFERENCE})$")]
Device = Annotated[str, Meta(pattern=r"^(auto|cpu|cuda(:\d+)?)$")]
InfoKey = Annotated[str, Meta(pattern=r'^[^,"\x00-\x1f]+$')]  # It names a column of episodes.csv.
Duration = NonNegative | Annotated[str, Meta(pattern=r"^\d+(\.\d+)? ?[smh]?$")]

DEFAULT_STEPS = 100_000
USUAL_TRAIN_FREQ = 4
SHORT_RUN = 10_000  # steps
LONGEST_WAIT = 0.4  # for a first reward, as a share of the run
LENGTHS = ("steps", "episodes", "seconds")
MINARI = "minari:"
ENVPOOL = "envpool:"


def seconds(duration: float | str) -> float:
    if isinstance(duration, str):
        return float(duration.rstrip("smh")) * {"m": 60, "h": 3600}.get(duration[-1], 1)
    return duration


class Section(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Schedule(Section, frozen=True):
    """A straight line from `start` to `end`, and then `end`. It takes `share` of the run, unless it has a length."""

    start: float
    end: float
    share: ShareAboveZero = 1.0
    steps: Positive | None = None
    episodes: Positive | None = None
    seconds: AboveZero | None = None

    @property
    def lengths(self) -> dict[str, float]:
        """The lengths that it has, by their units. `TrainConfig.with_length` leaves exactly one."""
        return {unit: length for unit in LENGTHS if (length := getattr(self, unit))}


class LrSchedule(Schedule, frozen=True):
    start: AboveZero = 1e-3
    end: NonNegative = 1e-6


class EpsilonSchedule(Schedule, frozen=True):
    start: Share = 1.0
    end: Share = 0.05
    share: ShareAboveZero = 0.2


class AlphaSchedule(Schedule, frozen=True):
    start: Share = 0.97
    end: Share = 0.993


class BetaSchedule(Schedule, frozen=True):
    start: Share = 0.4
    end: Share = 1.0


def value_at(setting: float | Schedule, step: int, episodes: int = 0, seconds: float = 0.0) -> float:
    """Gives a setting's value once the run has come this far. A schedule goes by the unit of its length."""
    if not isinstance(setting, Schedule):
        return setting
    done = step if setting.steps else episodes if setting.episodes else seconds
    length = setting.steps or setting.episodes or setting.seconds
    if not length or done >= length:
        return setting.end
    return setting.start + (setting.end - setting.start) * done / length


def follows(setting: float | Schedule, unit: str) -> bool:
    """Says whether the setting changes with the run's "steps", "episodes" or "seconds"."""
    return isinstance(setting, Schedule) and unit in setting.lengths and setting.start != setting.end


class Wrapper(Section, frozen=True):
    type: Reference
    kwargs: dict[str, Any] = field(default_factory=dict)


class EnvConfig(Section, frozen=True):
    id: str | None = None
    """The environment's id: anything that `gymnasium.make` takes, `package:Id` too. For `api: pettingzoo`, a module or
    an id of PettingZoo's registry. For `api: turn-based`, one of those or `open_spiel:NAME`, which needs no `api` if it
    has one player."""
    factory: Reference | None = None
    """The `module:name` of a function or class that returns one environment. Give either this or `env.id`."""
    command: Annotated[tuple[str | int | float, ...], Meta(min_length=1)] | None = None
    """A program and its arguments, as a list: a [live game](live.md) in any language, which rlrun starts. It takes the
    place of `env.id`, and changes several defaults."""
    port: Annotated[int, Meta(ge=0, le=65535)] | None = None
    """The [port](live.md#ports) of 127.0.0.1 that a live game connects to, in place of stdin and stdout. 0 takes a free
    one. `env.command` is then optional, and its program finds the port in `RLRUN_PORT`."""
    arenas: Annotated[int, Meta(ge=1, le=4096)] | None = None
    """The [copies of a live game](live.md#arenas) in each process or connection. Each message is then a list."""
    api: Literal["gymnasium", "atari", "pettingzoo", "gymnasium-team", "mappo", "smac", "turn-based"] = "gymnasium"
    """The convention that the environment follows: `gymnasium`, `atari`, for a [team](teams.md) `pettingzoo`,
    `gymnasium-team`, `mappo` or `smac`, or `turn-based` for a [game](games.md). Each changes some defaults."""
    kwargs: dict[str, Any] = field(default_factory=dict)
    """Keyword arguments for `gymnasium.make` or the factory."""
    wrappers: tuple[Reference | Wrapper, ...] = ()
    """Wrappers to put around the environment, innermost first. Each is `module:Class` or `{type: module:Class, kwargs:
    {...}}`."""
    max_episode_steps: Positive | None = None
    """The steps after which an episode is truncated. With null, that is the registered limit."""
    limit_is_truncation: bool = False
    """Treats termination at the step limit as truncation, for an environment that reports its limit wrongly."""
    mask_method: bool = True
    """Whether to look for a [mask](environments.md#action-masks) in a method, under another name or inside a wrapper,
    if `reset` returns no `action_mask`."""
    mask_layout: Literal["auto", "dimensions", "combinations"] = "auto"
    """How to read a mask for a MultiDiscrete or MultiBinary whose length fits both layouts: `dimensions` is one mask
    for each dimension, joined end to end, and `combinations` has an entry for each combination."""
    num_envs: Size = 1
    """The copies of the environment that are stepped together. Each copy is called a lane."""
    stepping: Literal["each", "native", "table"] = "each"
    """How the copies are stepped: `each` one in turn, `native` in the environment's own vector form, or `table` from
    its transition table."""
    workers: Count = 0
    """The processes that step the copies. With 0, the training process steps them itself."""
    worker_timeout: Duration = "60s"
    """How long a worker may take for one step of all its copies, or a live game for one answer, before the run ends
    with an error. With `env.port` it only warns."""
    ray: str | None = None
    """The address of a [Ray cluster](ray.md#workers) on which `env.workers` run: HOST:PORT, or
    `auto`. With null, they run on this machine."""
    team_reward: Literal["sum", "mean"] = "sum"
    """Whether a team's reward is the `sum` of its agents' rewards or their `mean`. Use `mean` where every agent gets a
    copy of one reward."""
    sides: dict[str, str | int | tuple[str | int, ...]] = field(default_factory=dict)
    """Divides a team's agents into [sides](sides.md), each with its own network, mixer and return. A side lists its
    agents by name, by a pattern such as `agent_*`, or by index."""
    played_by: dict[str, str | None] = field(default_factory=dict)
    """The sides that do not learn, each with [its player](sides.md#played-sides): `random`, a run, a weights file, or
    the `module:name` of a function of an observation and a mask."""
    life_loss_is_terminal: bool = True
    """For `api: atari`: a lost life ends the return that is learned, while the game and its score go on."""
    one_hot_actions: bool = False
    """For `api: mappo`: passes actions to `step` as one-hot rows instead of indices."""
    timeout_mask: Annotated[int, Meta(ge=0, le=1)] = 0
    """For `api: mappo`: the value that `bad_mask` has when an episode times out."""

    @property
    def is_team(self) -> bool:
        return self.api in ("pettingzoo", "gymnasium-team", "mappo", "smac")

    @property
    def learning_sides(self) -> list[str]:
        return [side for side in self.sides if not self.played_by.get(side)]

    @property
    def takes_turns(self) -> bool:
        return self.api == "turn-based"

    @property
    def is_live(self) -> bool:
        return bool(self.command) or self.port is not None

    @property
    def shares_connection(self) -> bool:
        """Whether evaluation plays in the connection that training uses."""
        return self.port is not None or bool(self.arenas)

    @property
    def name(self) -> str:
        awaited = "" if self.port is None else f"the game on port {self.port}" if self.port else "the game"
        return self.id or self.factory or " ".join(map(str, self.command or ())) or awaited

    @property
    def name_key(self) -> str:
        if self.is_live:
            return "env.command" if self.command else "env.port"
        return "env.id" if self.id else "env.factory"


class DataConfig(Section, frozen=True):
    path: str | Annotated[tuple[str, ...], Meta(min_length=1)]
    """Where the logged episodes are: a [folder, a file, a glob](episodes.md#which-files), `minari:ID` for a local
    [Minari data set](episodes.md#minari), or a list of them."""
    max_episodes: Positive | None = None
    """The most episodes to read. With null, all are read."""
    validation: Annotated[float, Meta(ge=0, lt=1)] = 0.1
    """The share of the episodes that is held out from training, for validation."""
    on_error: Literal["fail", "skip"] = "fail"
    """What a faulty episode does: `fail` stops with an error, and `skip` leaves the episode out and names it."""
    pad_states: bool = False
    """Pads shorter states with zeros, in training and in every exported policy."""
    share: Share = 0.5
    """With `env`: the share of each batch that is drawn from the [logged episodes](live.md#from-logs-to-live)."""
    pretrain_updates: Count = 0
    """With `env`: the number of updates on the logged episodes alone, before the first step is played."""

    @property
    def paths(self) -> tuple[str, ...]:
        return (self.path,) if isinstance(self.path, str) else self.path

    @property
    def file_paths(self) -> tuple[str, ...]:
        return tuple(path for path in self.paths if not path.startswith(MINARI))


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


class HeadChoice(Section, frozen=True):
    type: Literal["scalar", "quantile", "categorical"] = "scalar"
    quantiles: Size | None = None
    bins: Annotated[int, Meta(ge=10, le=4096)] | UnsetType = UNSET  # Other heads are saved without this key.

    @property
    def atoms(self) -> int:
        return self.quantiles or self.bins or 1


class NetworkConfig(Section, frozen=True):
    hidden: tuple[Size, ...] = (64, 64)
    """The widths of the hidden layers, which follow the convolutions or your own torso. `[]` gives a linear model, or
    a table for a discrete observation."""
    torso: TorsoName | Wrapper = "auto"
    """What comes before the hidden layers. `auto` chooses convolutions [by the images'
    size](pixels.md#sizes-and-networks), `impala` is a deeper residual network, and `{type: module:Class, kwargs:
    {...}}` is [a module of your own](networks.md)."""
    activation: Literal["relu", "tanh", "silu"] = "relu"
    """The function that follows each hidden layer. Convolutions and QMIX keep their own."""
    head: HeadChoice = HeadChoice()
    """What the network predicts for each action: one value with `{type: scalar}`, quantiles of the return with
    `{type: quantile, quantiles: 32}`, or [a histogram](agent.md#variants) with `{type: categorical, bins: 51}`."""
    branching: bool | Literal["auto"] = "auto"
    """Whether each dimension of a MultiDiscrete or MultiBinary action gets [a head of its own](agent.md#branching), in
    place of a value for each combination. `auto` does so past 4,096 combinations."""
    action_bins: Literal["auto"] | Annotated[int, Meta(ge=2, le=4097)] = "auto"
    """The values that each dimension of a [continuous action](actions.md) can take, evenly spaced from one bound to the
    other. `auto` is 65 for up to 2 dimensions, 33 for up to 4, and else 17."""
    dueling: bool = True
    """Predicts a state's value and each action's advantage separately. Advantages are centred over all actions, legal
    or not."""
    layer_norm: bool = True
    """Applies layer normalization in each hidden layer."""
    noisy: bool = False
    """Gives every dense layer learned noise, which explores in place of epsilon."""
    initial_q: Number = 0.0
    """A number that is added to every Q-value at the start. A high value drives exploration."""
    standardize: bool | Literal["auto"] = "auto"
    """Scales Box inputs to mean 0 and deviation 1. `auto` [follows all steps so far](agent.md#units), and `true`
    measures once, before the first update."""
    categorical: bool | Literal["auto"] = "auto"
    """Whether the integer entries of a Box are [category codes](agent.md#category-codes), read one-hot, as in MiniGrid.
    `auto` takes a Box of integers for codes if each entry has at most 16 values."""
    sets: bool | str | tuple[str | int, ...] = False
    """The parts of the observation that are [sets](sets.md), whose rows have no order. Each is a Box of two axes, and
    `true` stands for the whole observation. A Sequence is a set anyway."""
    picks_from: bool | str = False
    """The set [whose row i action i picks](sets.md#picking-a-row), or `true` if the observation has only one."""
    max_rows: Literal["auto"] | Annotated[int, Meta(ge=1, le=4096)] = "auto"
    """The most rows that a Sequence may have in training. `auto` is 128, or 4 times the most in 100 random steps."""
    frame_stack: Size = 1
    """The latest observations, of any kind, that the network sees together."""
    channels: Literal["auto", "first", "last"] = "auto"
    """Whether an image's channels are its `first` or its `last` axis. `auto` guesses from its shape."""
    image_size: Literal["auto"] | Size | Sides | None = "auto"
    """The side, or the height and the width, that larger [images](pixels.md#sizes-and-networks) are scaled down to
    before they are stored. `auto` keeps up to 48 by 48 pixels. With 84 the classic network runs, and with null at the
    images' own size."""
    grayscale: bool | Literal["auto"] = "auto"
    """Whether colour images are stored in grey. `auto` keeps their colours."""
    last_action: bool | Literal["auto"] = False
    """Gives the network the agent's previous action as an input. `auto` does so unless the actions branch or the
    observation holds an image."""
    memory: Literal["none", "gru"] = "none"
    """With `gru`, the agent [remembers](memory.md) its episode so far, and learns from sequences. That changes the
    defaults of several other settings."""
    memory_size: Size = 64
    """The units in the memory."""
    mixer: Literal["none", "vdn", "qmix"] = "none"
    """How a team's values are combined for learning: `none` for independent learners, `vdn` or `qmix`."""
    mixer_width: Size = 32
    """The width of QMIX's hidden layer. The layers that make its weights are twice as wide."""
    share: bool = True
    """Whether all agents of a team share one network, which gets the agent's index as an input."""
    agent_index: bool = True
    """Whether a shared network is told which agent acts. Without that, it serves a team of any size."""
    action_ids: bool = False
    """Whether the network [values each legal action's id](offline.md#what-is-learned), as it must for logged episodes
    and live games that list `Actions`. A Discrete action's id is its index."""

    def __post_init__(self) -> None:
        if isinstance(self.torso, str) and self.torso not in ("auto", "impala"):
            structs.force_setattr(self, "torso", Wrapper(self.torso))

    @property
    def carry_width(self) -> int:
        return 0 if self.memory == "none" else self.memory_size

    @property
    def users_torso(self) -> Wrapper | None:
        return None if isinstance(self.torso, str) else self.torso


class AlgorithmConfig(Section, frozen=True):
    double: bool = True
    """Double DQN: the online network selects the next action, and the target network values it."""
    gamma: Share = 0.995
    """The discount factor for future rewards."""
    n_step: Positive | None = None
    """The rewards that each target sums before it bootstraps. More learn control tasks sooner, and bias the
    values of table-like ones while exploring."""
    td_lambda: Share | None = None
    """The λ of [Peng's Q(λ)](memory.md#returns), in place of `n_step`. 0 gives the one-step target, and 1 sums the
    rewards to the end of the sequence."""
    sequence_length: Size | None = None
    """The steps in each [sequence](memory.md#sequences) that is learned from."""
    burn_in: Annotated[int, Meta(ge=0, le=2**20)] = 0
    """The steps that only refresh the memory, before a sequence that starts in the middle of an episode."""
    lr: AboveZero | LrSchedule = LrSchedule()
    """Adam's learning rate, as a number or a schedule."""
    epsilon: Share | EpsilonSchedule = EpsilonSchedule()
    """The chance of a random legal action in training, as a number or a schedule."""
    epsilon_repeat: Annotated[int, Meta(ge=1, le=4096)] = 32
    """The most steps for which a random action is [repeated](agent.md#exploration), rounded down to a power of 2.
    Epsilon stays the share of steps that explore. With 1, each step is drawn anew."""
    epsilon_wait: Count | Literal["auto"] = "auto"
    """The most steps for which epsilon's schedule [waits for a first reward](agent.md#exploration) before it begins.
    `auto` is 40% of `train.steps`."""
    epsilon_together: Share = 0.0
    """The share of steps in which a whole team acts at random, for 128 steps at a time. With [sides](sides.md), that
    lets the others meet a weak opponent too."""
    novelty: NonNegative | Literal["auto"] = "auto"
    """The weight of a [bonus for seldom seen observations](exploration.md#rare-rewards), in the unit of the scaled
    rewards. 0 turns it off, and `auto` turns it on where random play shows that rewards are rare."""
    hindsight: Share | Literal["auto"] = "auto"
    """The share of each batch that is [learned with a goal](exploration.md#goals) that was reached later in its
    episode. `auto` does so for a Dict with `achieved_goal` and `desired_goal`, if the environment has
    `compute_reward`."""
    reward_scale: Annotated[float, Meta(ge=1 / _LARGEST, le=_LARGEST)] | Literal["auto"] = "auto"
    """A factor on the shaped rewards for learning. `auto` [fits it to the rewards](agent.md#units). It is saved with
    the weights, and undone in all Q-values that rlrun shows or exports."""
    batch_size: Size = 128
    """The transitions in each update, or with memory the sequences. A team's transition holds all of its
    agents."""
    learning_starts: Count | Literal["auto"] = "auto"
    """The steps before the first update, which also waits for a whole n-step transition. `auto` is 1,000, and 200 in
    a [short run](exploration.md#short-runs)."""
    train_freq: Positive | Literal["auto"] = "auto"
    """The steps between rounds of updates, counted over all copies of the environment. `auto` is 4, and 1 in a
    short run unless `gradient_steps` is a number."""
    gradient_steps: Positive | Literal["auto"] = "auto"
    """The updates in each round. `auto` is 1, and 4 in a short run unless `train_freq` is a number."""
    epochs: Size | None = None
    """With `replay.rollout_steps`: the passes over each rollout, in batches of `batch_size`."""
    target_sync_updates: Positive = 50
    """The updates between syncs of the target network."""
    target_tau: ShareAboveZero = 1.0
    """How far each sync moves the target network towards the online one. Below 1 this is Polyak averaging.
    With mixed moves, it falls in step with `lr`."""
    loss: Literal["huber", "mse"] = "mse"
    """The loss on the TD error: `huber`, or `mse` for the squared error. A categorical head uses cross-entropy."""
    grad_clip: AboveZero | None = 10.0
    """The largest norm that a gradient may have. With null, gradients are not clipped."""
    adam_eps: AboveZero = 1e-8
    """The small number that Adam adds to its denominator."""
    weight_decay: Share | Literal["auto"] = "auto"
    """Each update shrinks all weights by this times `lr`, as in AdamW. It helps where rewards are noisy, or the same
    few episodes are seen many times. `auto` is 0.1, and 1 where a short run makes more updates."""
    munchausen: bool = False
    """Uses the Munchausen target, which adds the scaled log-policy to the reward, in place of Double DQN's."""
    munchausen_alpha: Share | AlphaSchedule = 0.9
    """The scale of the Munchausen bonus. With `self_play.mixed`, it may be a schedule."""
    munchausen_tau: AboveZero = 0.03
    """The temperature of the Munchausen policy."""
    munchausen_floor: Annotated[float, Meta(ge=-_LARGEST, le=0)] = -1.0
    """The lowest value that tau · log π may take in the Munchausen bonus."""
    cql: NonNegative | Literal["auto"] = 0.0
    """The weight of the [CQL penalty](offline.md#cql), for a run with logged episodes. `auto` chooses it by
    their length."""
    imitation: bool = False
    """[Clones the logged player](offline.md#imitation), and ignores the rewards. It is the baseline to beat."""

    @property
    def penalty_weight(self) -> float:
        """CQL's penalty is the cross-entropy of the logged action, so imitation is that penalty alone."""
        return 1.0 if self.imitation else float(self.cql)

    @property
    def has_target_network(self) -> bool:
        return self.epochs is None

    @property
    def resolved_n_step(self) -> int:
        """Under `td_lambda` there is no `n_step`, and each stored transition is one step long."""
        return self.n_step or 1


class ReplayConfig(Section, frozen=True):
    capacity: Positive = 100_000
    """The slots in the replay, over all copies of the environment. Each step takes one slot, and each
    episode's end one more."""
    device: Literal["auto", "cpu"] = "auto"
    """Where the replay's observations are kept: with `auto` on the network's device, or with `cpu` on the host, for a
    replay too large for the GPU."""
    prioritized: bool = False
    """Samples transitions in proportion to their last TD error."""
    alpha: Share = 0.6
    """The exponent of prioritized replay: 0 samples uniformly, and 1 in proportion to the error."""
    beta: Share | BetaSchedule = BetaSchedule()
    """How far importance weights undo the bias of prioritized replay, as a number or a schedule."""
    rollout_steps: Size | None = None
    """Makes the agent [PQN](agent.md#pqn): it learns from this many new steps of each copy and then drops them, with no
    target network. That changes the defaults of several other settings."""

    @property
    def rollout_slots(self) -> int:
        """The most slots that a lane fills between two of PQN's rounds, since each step may end an episode."""
        return 2 * (self.rollout_steps or 0) + 1


class SelfPlayConfig(Section, frozen=True):
    target: Literal["auto", "negamax", "own_turns"] = "auto"
    """[What a move is learned from](games.md#self-play). `own_turns` links each player's own moves, and serves any
    game. `negamax` serves two-player zero-sum games with nothing hidden, and `auto` takes it where that is known."""
    mixed: bool | Literal["auto"] = "auto"
    """Whether the bot learns [a probability for each move](games.md#mixed-moves), as hidden cards and simultaneous
    moves call for. `auto` does so unless the game is known to hide nothing, or a setting rules it out."""
    past_opponents: Share = 0.2
    """The share of games in which earlier weights have all seats but one."""


class TrainConfig(Section, frozen=True):
    steps: Positive | None = DEFAULT_STEPS
    """Stops after this many environment steps over all copies, or offline after this many updates."""
    episodes: Positive | None = None
    """Stops after this many finished training episodes."""
    time_limit: Duration | None = None
    """Ends the command after this duration, with its closing evaluations. It is counted anew for each command."""
    stop_at_return: Number | None = None
    """Stops at the first evaluation whose return reaches this value."""
    init_from: str | None = None
    """A run or a weights file whose weights the new run [starts from](runs.md#warm-starts). The spaces must match.
    Weights from logged episodes [can go on in a live game](live.md#from-logs-to-live) or a Discrete environment."""
    callbacks: tuple[Reference | Wrapper, ...] = ()
    """[Callbacks](extending.md#callbacks) that follow or steer the run. Each is `module:Class` or `{type: module:Class,
    kwargs: {...}}`."""
    overlap: bool = False
    """Learns [while the environments step](agent.md#learning-while-stepping). The actor's weights are then one round of
    updates old."""
    conv_dtype: Literal["float32", "bfloat16"] = "float32"
    """The [precision](pixels.md#precision) of the convolutions in an update. `bfloat16` is faster on hardware that has
    it. Weights stay float32."""

    def with_length(self, setting: float | Schedule, seconds_before: float = 0.0) -> float | Schedule:
        """Gives a schedule without a length its share of the run's limit. Counts are preferred, since they repeat.

        A time limit counts from `seconds_before`, which the run's earlier commands took.
        """
        if not isinstance(setting, Schedule) or setting.lengths:
            return setting
        if not self.steps and self.episodes:
            return structs.replace(setting, episodes=max(1, round(self.episodes * setting.share)))
        if not self.steps and self.time_limit is not None:
            total = seconds_before + seconds(self.time_limit)
            return structs.replace(setting, seconds=max(0.001, round(total * setting.share, 3)))
        return structs.replace(setting, steps=max(1, round((self.steps or DEFAULT_STEPS) * setting.share)))


class EvalConfig(Section, frozen=True):
    every: Count | Literal["auto"] | None = "auto"
    """The steps between evaluations. There is also one at the end, and with 0 or null only that one. `auto` is a
    twentieth of `train.steps`, at least 1,000, and [may skip some](runs.md#the-best-weights). Without that limit, it
    grows with the run."""
    episodes: Count = 10
    """The episodes in each evaluation. 0 turns evaluation off during training."""
    extra_share: NonNegative = 0.25
    """The most steps that are spent on [further episodes](runs.md#the-best-weights) where returns vary, as a share of
    the run's steps. They choose among the best weights, and confirm `train.stop_at_return`. Where nothing can play,
    it pays for [estimates](offline.md#estimates) instead."""
    metric: str = "return"
    """What chooses the best weights and ranks sweeps, the higher the better: `return`, `success`, or a key of
    `log.info`."""
    epsilon: Share = 0.0
    """The chance of a random legal action while evaluating."""
    num_envs: Size = 1
    """The episodes that an evaluation plays at once, in workers if the run has them. The episodes and their
    returns stay the same."""
    max_episode_steps: Positive | None = None
    """The steps after which an evaluation's episode is stopped. With null, that is the environment's limit,
    else 10,000."""
    env: dict[str, Any] | None = None
    """Settings of `env` that differ for evaluation. For a run from logged episodes, the environment to evaluate in."""
    shared_env: bool = False
    """Evaluates in the training copy, between its episodes, for a simulator that allows one copy."""
    scorer: Reference | None = None
    """The `module:name` of a function that takes a policy and returns the number to judge it by."""
    opponent: str = "auto"
    """In a turn-based game, [who has the other seats](games.md#opponents): `auto`, `random`, `self`, `game`, `mcts:N`,
    a run, a weights file or a `module:function`."""


class CheckpointConfig(Section, frozen=True):
    every: Duration | None = "60s"
    """The duration between checkpoints. With null, only the first and the last are saved."""
    replay: bool = True
    """Whether checkpoints include the replay. Without it they are smaller, but a resume is no longer exact."""


class LogConfig(Section, frozen=True):
    every: Positive | Literal["auto"] = "auto"
    """The steps between rows of `metrics.jsonl`. `auto` is a hundredth of `train.steps`, at least 100, and under
    `train.overlap` at least 16 times `train_freq`. Without that limit, it grows with the run."""
    info: tuple[InfoKey, ...] = ()
    """Keys of the `info` of an episode's last step, whose numbers are [logged](extending.md#metrics-from-info)."""
    agent_returns: bool = False
    """In a team, also logs [each agent's own return](sides.md#each-agents-return)."""
    tensorboard: bool = False
    """Also writes the metrics for [TensorBoard](runs.md#tensorboard)."""


class Config(Section, frozen=True):
    seed: Count = 0
    """The seed that every random stream of the run is derived from."""
    device: Device = "auto"
    """The device to compute on: `cpu`, `cuda`, `cuda:1`, or `auto`, which takes a GPU for images and large networks,
    and else the CPU. See [devices](devices.md)."""
    backend: Literal["auto", "fused", "torch"] = "auto"
    """The learner: `fused`, `torch`, or `auto`, which takes the fused one on a CPU [where it
    applies](agent.md#which-learner-runs)."""
    threads: Annotated[int, Meta(ge=1, le=1024)] = 1
    """The threads that share an update's work. Small networks are fastest with one."""
    env: EnvConfig = EnvConfig()
    """The environment that experience comes from; see [environments.md](environments.md)."""
    data: DataConfig | None = None
    """Logged episodes to learn from, in place of `env` or beside it; see [offline.md](offline.md)."""
    shaping: tuple[AnyTerm, ...] = ()
    """A list of [terms](shaping.md) that change the reward for learning."""
    network: NetworkConfig = NetworkConfig()
    """The Q-network; see [agent.md](agent.md)."""
    algorithm: AlgorithmConfig = AlgorithmConfig()
    """How the network learns."""
    replay: ReplayConfig = ReplayConfig()
    """The replay buffer that batches are sampled from."""
    self_play: SelfPlayConfig = SelfPlayConfig()
    """How a turn-based game is learned; see [games.md](games.md)."""
    train: TrainConfig = TrainConfig()
    """The run's limits. The first that is reached stops it. With several copies of the environment, a count may pass
    its limit by less than `num_envs`."""
    eval: EvalConfig = EvalConfig()
    """The evaluations that choose the best weights."""
    checkpoint: CheckpointConfig = CheckpointConfig()
    """When checkpoints are saved, and what they hold; see [runs.md](runs.md#checkpoints)."""
    log: LogConfig = LogConfig()
    """What the run logs; see [runs.md](runs.md)."""

    @property
    def name(self) -> str:
        return self.env.name or ", ".join(self.data.paths if self.data else ())

    @property
    def is_offline(self) -> bool:
        """Whether the run learns from logged episodes alone."""
        return self.data is not None and not self.env.name

    @property
    def has_env(self) -> bool:
        """Whether there is an environment to evaluate in."""
        return not self.is_offline or bool(self.eval.env)

    @property
    def mixes_moves(self) -> bool:
        return self.env.takes_turns and self.self_play.mixed is True

    @property
    def draws(self) -> int:
        """How many transitions or sequences a batch draws from the replay."""
        algorithm = self.algorithm
        return -(-algorithm.batch_size // (1 if self.network.carry_width else algorithm.sequence_length or 1))

    @property
    def steps_a_round(self) -> int:
        """The steps from one round of updates to the next."""
        if rollout_steps := self.replay.rollout_steps:
            return rollout_steps * self.env.num_envs
        return self.train_freq

    @property
    def train_freq(self) -> int:
        every = self.algorithm.train_freq
        return (1 if self._updates_more else USUAL_TRAIN_FREQ) if every == "auto" else every

    @property
    def learning_starts(self) -> int:
        if (steps := self.algorithm.learning_starts) != "auto":
            return steps
        return 200 if self._is_short else 1000

    @property
    def weight_decay(self) -> float:
        """Many updates on few steps would fit the noise in their returns."""
        decay = self.algorithm.weight_decay
        return (1.0 if self._updates_more else 0.1) if decay == "auto" else decay

    @property
    def _is_short(self) -> bool:
        """Whether the run has few steps, and nothing else to learn from."""
        return (self.train.steps or SHORT_RUN) < SHORT_RUN and not (self.train.init_from or self.data)

    @property
    def _updates_more(self) -> bool:
        is_open = self.algorithm.train_freq == self.algorithm.gradient_steps == "auto"
        return self._is_short and is_open and not self.replay.rollout_steps

    @property
    def updates_a_round(self) -> int:
        if not self.algorithm.epochs:
            updates = self.algorithm.gradient_steps
            return (4 if self._updates_more else 1) if updates == "auto" else updates
        drawn = self.env.num_envs if self.network.carry_width else self.steps_a_round
        return self.algorithm.epochs * -(-drawn // self.algorithm.batch_size)

    @property
    def shortest_default_log_interval(self) -> int:
        """Under `train.overlap` a row of metrics waits for the learner, which loses the overlap of up to one round."""
        return max(100, 16 * self.steps_a_round) if self.train.overlap else 100

    @property
    def longest_wait(self) -> int:
        """The most steps for which epsilon waits for a first reward."""
        wait = self.algorithm.epsilon_wait
        return round((self.train.steps or 0) * LONGEST_WAIT) if wait == "auto" else wait

    @property
    def can_be_judged(self) -> bool:
        return self.has_env or bool(self.eval.scorer)

    @property
    def is_estimated(self) -> bool:
        """Whether estimates from the logs judge the run. They need one player, and a policy without a history."""
        has_history = self.network.carry_width or self.network.frame_stack > 1
        return not (self.can_be_judged or has_history or self.env.takes_turns)

    @property
    def metric(self) -> str:
        """The figure that chooses the best weights and ranks the run. metrics.jsonl prefixes it with `eval_`."""
        return "estimated_return" if self.is_estimated else self.eval.metric

    @property
    def schedules(self) -> dict[str, Schedule]:
        """The settings that are schedules and that the run uses, by their keys. Each has its length in this run."""
        used = {
            "algorithm.lr": self.algorithm.lr,
            "algorithm.epsilon": None if self.is_offline else self.algorithm.epsilon,
            "algorithm.munchausen_alpha": self.algorithm.munchausen_alpha,
            "replay.beta": self.replay.beta if self.replay.prioritized else None,
        }
        sized = {key: self.train.with_length(setting) for key, setting in used.items() if setting}
        return {key: setting for key, setting in sized.items() if isinstance(setting, Schedule)}


def setting_keys() -> list[str]:
    """Gives every setting's dotted key. `data` counts as one, since it may be null."""
    sections = {entry.name: getattr(entry.type, "__struct_fields__", [""]) for entry in structs.fields(Config)}
    return [f"{section}.{name}".rstrip(".") for section, names in sections.items() for name in names]
