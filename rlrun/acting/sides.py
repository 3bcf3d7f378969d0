"""The actor for several sides that learn at once."""

from rlrun.acting.actor import Actor, Exploration
from rlrun.envs.teams.side_view import SideView
from rlrun.envs.vector_env import VectorEnv
from rlrun.records import Counters, StateDict


class SidesActor(Actor):
    """Steps the lanes, and keeps epsilon's schedule. Each side has an actor of its own, which chooses in its view."""

    def __init__(
        self, envs: VectorEnv, sides: list[tuple[SideView, Actor]], exploration: Exploration, counters: Counters
    ) -> None:
        self._take_envs(envs, exploration, counters)
        self._sides = sides

    def choose(self, t: int, epsilon: float) -> None:
        for view, actor in self._sides:
            actor.choose(t, epsilon)
            view.send(t)

    def follow(self, t: int) -> None:
        for view, actor in self._sides:
            view.step(t)
            actor.follow(t)

    def carry_over(self, length: int) -> None:
        super().carry_over(length)
        for _, actor in self._sides:
            actor.carry_over(length)

    def begin_episodes(self, lanes: list[int]) -> None:
        for view, actor in self._sides:
            view.restart({})
            actor.begin_episodes(lanes)

    def state_dict(self) -> StateDict:
        return {str(index): actor.state_dict() for index, (_, actor) in enumerate(self._sides)}

    def load_state_dict(self, state: StateDict) -> None:
        for index, (_, actor) in enumerate(self._sides):
            actor.load_state_dict(state[str(index)])
