"""What users subclass to follow or steer a run. docs/extending.md has examples."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlrun.records import EvalResult

if TYPE_CHECKING:
    from rlrun.policy.policy import Policy
    from rlrun.training.agent import Agent
    from rlrun.training.limits import Limits


@dataclass(repr=False)
class Run:
    """What a callback sees of the run. `folder` is an absolute path."""

    folder: Path
    _agent: "Agent"
    _limits: "Limits"

    @property
    def steps(self) -> int:
        """The steps so far, over all of the run's commands."""
        return self._agent.counters.steps

    @cached_property
    def policy(self) -> "Policy":
        """Acts with the current weights, as what `rlrun.load` returns does."""
        from rlrun.policy.weights import policy_of  # `import rlrun` must not load torch.

        return policy_of(self._agent.learner.network)

    def stop(self) -> None:
        """Ends the run at this step as a limit would, with a closing evaluation and a checkpoint."""
        self._limits.stop_for("callback")

    def call_envs(self, method: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        """Calls a method of each training copy now, and gives the results. Evaluation and a resume repeat the call."""
        return self._agent.source.call(method, args, kwargs)


class Callback:
    """Follows or steers a run. Every method is optional."""

    def on_episode(self, run: Run, episode: dict[str, Any]) -> None:
        """Gets a training episode that has just ended, as its row of episodes.csv."""

    def on_metrics(self, run: Run, row: dict[str, Any]) -> None:
        """Gets a row of metrics.jsonl."""

    def on_evaluation(self, run: Run, result: EvalResult) -> None:
        """Gets an evaluation of the current weights, as `rlrun.evaluate` gives one."""

    def state_dict(self) -> Any:
        """Gives the JSON values that a resume is to hand to `load_state_dict`."""

    def load_state_dict(self, state: Any) -> None:
        """Is called when a run is resumed, before any other method."""
