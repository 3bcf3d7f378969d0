"""What the agent, the loop and the hooks need of a source of experience."""

from typing import Any, Protocol

import numpy as np

from rlrun.envs.calls import EnvCall
from rlrun.errors import RunError
from rlrun.records import Array, Listener
from rlrun.records.state import SourceState
from rlrun.replay.buffer import Replay
from rlrun.spaces.task import TaskSpec


class Source(Protocol):
    """Fills a replay. Call `begin` or `load_state_dict` first. The defaults are those of a source that never acts."""

    replay: Replay
    spec: TaskSpec
    """The task as the network sees it."""
    seconds: dict[str, float]
    """The time spent in each phase of the loop. `collect` adds to it."""
    is_exact: bool
    """Whether a resume rebuilds the source bit for bit."""
    is_adding: bool
    """It is set while a rollout is partly stored, when the source cannot be saved."""
    reward_extremes: Array
    """`[raw or shaped, going on or terminal, least or greatest]`, over all rewards so far."""
    calls: list[EnvCall]
    """The calls by which callbacks have changed the environment. A resume and each evaluation repeat them."""

    @property
    def epsilon(self) -> float | None:
        """The present rate of exploration, if the source acts."""
        return None

    @property
    def stage(self) -> int:
        """How far the environment's curriculum has come."""
        return 0

    def begin(self) -> None:
        """Starts a new run."""
        return

    def collect(self, time_steps: int) -> None:
        """Steps every lane this many times, and adds the steps to the replay."""
        return

    def scale_rewards(self, unit: float) -> None:
        """Makes the replay's batches give rewards divided by `unit`."""

    def metrics(self) -> dict[str, float]:
        """Gives the source's entries for a row of metrics.jsonl."""
        return {}

    def take_episodes(self) -> tuple[Array, dict[str, Array]]:
        """Gives the episodes that ended since the last call, as `ReturnTracker.take_finished` does."""
        return np.zeros((0, 5)), {}

    def reported(self) -> set[str]:
        """Names what episodes have reported so far: `success`, and keys of `log.info`."""
        return set()

    def call(self, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        """Calls a method of each lane's copy of the environment, and gives the results."""
        raise RunError("call_envs cannot apply with `data`: a run from logged episodes has no training copies")

    def require_fitting(self, trained: TaskSpec, key: str) -> None:
        """Refuses weights that were trained for another task. `key` is the setting to blame."""

    def require_same_as(self, state: SourceState) -> None:
        """Refuses the checkpoint of another environment or data set."""
        return

    def state_dict(self) -> SourceState: ...

    def load_state_dict(self, state: Any, listener: Listener) -> None:
        """Takes what this kind of source gave from `state_dict`."""


def no_seconds() -> dict[str, float]:
    return dict.fromkeys(("env", "act", "store", "learn"), 0.0)
