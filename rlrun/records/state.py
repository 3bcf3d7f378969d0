"""What a checkpoint holds in today's format, part by part. A plain `StateDict` is arrays by name, or a struct."""

from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict

from rlrun.records.arrays import Array, StateDict


class LearnerState(TypedDict):
    network: StateDict
    target_network: StateDict
    moments: Array
    sums: dict[str, float]
    updates: int
    reported: int


class BackgroundState(TypedDict):
    """The actor's copy of the network, under `train.overlap`."""

    weights: Array
    buffers: StateDict


class NoveltyState(TypedDict):
    is_searching: bool
    paid_share: float
    """Of the latest episodes."""
    episodes: int
    costs: list[float]
    """The two lowest of the different rewards of steps that went on."""
    next_fit: int
    most_cells: int
    found_at: int
    """The step at which the cells last grew in number."""


class ScalingState(TypedDict):
    next_step: float | None
    written: Array
    has_unit: bool
    inherits_inputs: bool
    inherits_unit: bool
    novelty: NotRequired[NoveltyState]


class ScheduleState(TypedDict):
    learn_after: int


class IdListsState(TypedDict):
    keys: Array
    bytes: Array
    ids: Array


class SourceState(TypedDict):
    task: StateDict | None
    data: NotRequired[str]
    """The fingerprint of the logged episodes, if there are any."""


class DatasetState(SourceState):
    priorities: StateDict | None


class SideState(SourceState):
    replay: StateDict | None


class EnvState(SourceState):
    actor: StateDict
    returns: Array
    reward_extremes: Array
    reported: list[str]
    open_episodes: StateDict
    calls: Sequence[Sequence[Any]]
    replay: StateDict | None
    id_lists: IdListsState | None
    turns: StateDict
    is_exact: bool


class AgentState(TypedDict):
    counters: StateDict
    warm_start: StateDict
    arithmetic: str | None
    """The settings that change the rounding. It is empty once they have changed, and None if they are not known."""
    source: SourceState
    learner: LearnerState
    schedule: ScheduleState
    background: BackgroundState | None
    scaling: ScalingState | None


class SidesAgentState(TypedDict):
    """Takes the place of `AgentState` where several sides learn."""

    counters: StateDict
    warm_start: StateDict
    arithmetic: str
    source: EnvState
    sides: dict[str, AgentState]


class ShortlistState(TypedDict):
    judged_by: str
    calls: int
    shortlist: dict[str, StateDict]
    settled: list[Any]
    sure_return: float | None
    spent: int
    evaluated: float
    reported: list[str]
    sides: NotRequired[dict[str, StateDict]]
    """Where several sides learn, each one's own shortlist and `best`."""


class EvaluationState(ShortlistState):
    best: StateDict
    waits_since: int | None


class LogState(TypedDict):
    lines: int
    unwritten: str
    columns: NotRequired[list[str]]
    is_widened: NotRequired[bool]


class MetricsState(TypedDict):
    sums: Array
    info_sums: dict[str, list[float]]
    sizes: dict[str, LogState]
    new: dict[str, float]


class RepeatabilityState(TypedDict):
    recording: str | None
    recorded_until: int | None
    watch_until: int
    isolates: bool


class PastWeightsState(TypedDict):
    kept: dict[str, StateDict]
    interval: int
    opponent: StateDict


class ClockState(TypedDict):
    seconds: float
    spent: dict[str, float]


class HooksState(TypedDict):
    hooks: dict[str, Any]
    due: list[str]


class Checkpoint(HooksState):
    agent: AgentState
    clock: ClockState
    settings: dict[str, str]
