"""The interface that each convention for teams is adapted to."""

from abc import abstractmethod
from typing import Any, NamedTuple

from rlrun.envs.adapter import Adapter
from rlrun.envs.conventions import Successes


class TeamObservation(NamedTuple):
    """What the agents see after a reset or a step. Each list is `[agents]`."""

    obs: list[Any]  # An absent agent has None. One that left in this step still has its last observation.
    masks: list[Any]  # An agent without an action mask has None.
    alive: list[bool]  # These agents act in the next step.


class TeamStep(NamedTuple):
    """The outcome of one step. An agent that acted and is now neither alive nor terminal was truncated."""

    next: TeamObservation
    rewards: list[float]
    terminal: list[bool]
    ended: bool  # The episode is over for the whole team.
    success: Successes
    infos: Any = ()  # This is the step's one info, or a list of them.


class Team(Adapter):
    """Adapts one copy of a multi-agent environment, `env`, so that `TeamVectorEnv` can step any convention.

    Every list has an entry for each agent, whether it is present or not.
    """

    state_method = "state"

    @abstractmethod
    def reset(self, seed: int, episode: int) -> TeamObservation:
        """Begin an episode. `episode` is its number, which a curriculum may use."""

    @abstractmethod
    def step(self, actions: list[Any]) -> TeamStep:
        """Take `actions`, `[agents]`, each in the environment's own form, or None for an agent that is not alive."""

    def state(self) -> Any:
        """Return the global state as the environment gives it, or None if it has none."""
        state = self._find(self.state_method)
        try:
            return state() if callable(state) else None
        except NotImplementedError:
            return None

    def _find(self, name: str) -> Any:
        return getattr(self.env, name, None)
