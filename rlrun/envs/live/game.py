"""All arenas of a live game, whichever connections they are behind. Lane i plays in arena i."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from rlrun.config.schema import EnvConfig
from rlrun.data.answers import NULL, WAIT, Answer, Framing
from rlrun.data.steps import EntryFault, LineFault
from rlrun.envs.live.connection import Connection, Connector
from rlrun.envs.live.pipes import Pipes
from rlrun.envs.live.sockets import Port
from rlrun.errors import GameLeft
from rlrun.records import Listener

Result = TypeVar("Result")


class LiveGame:
    """It is its task's only copy, so all vector environments of that task play in the same arenas."""

    def __init__(self, config: EnvConfig, render_mode: str | None, listener: Listener) -> None:
        self._size = config.arenas or 1
        self._framing = framing = Framing(config.arenas)
        self._connector: Connector = Pipes(config, framing) if config.port is None else Port(config, framing, listener)
        self._asked: dict[int, Connection] = {}  # by their first lane

    def start(self, lanes: int) -> None:
        """Starts the programs for this many lanes, so that they load while rlrun does."""
        self._connector.start(-(-lanes // self._size))

    def exchange(self, requests: list[bytes]) -> list[Answer]:
        """Asks all connections, and then reads their answers. A lane whose request is `WAIT` may get `NULL`.

        It raises `EntryFault` with the lane, or `GameLeft`.
        """
        size, framing = self._size, self._framing
        firsts = range(0, len(requests), size)
        self._asked = asked = {}
        for first, connection in zip(firsts, self._connector.connections(len(firsts)), strict=False):
            own = requests[first : first + size]
            if own.count(WAIT) < len(own):
                connection.ask(framing.line_of(own))
                asked[first] = connection
        answers = [NULL] * (size * len(firsts))
        for first, connection in asked.items():
            try:
                answers[first : first + size] = framing.answers_in(connection.answer())
            except LineFault as fault:
                lane = first + fault.entry if isinstance(fault, EntryFault) else len(requests)
                if lane >= len(requests):
                    lane = next(own for own in range(first, first + size) if requests[own] is not WAIT)
                raise EntryFault(lane, str(fault)) from None
        return answers

    def describe_exchange(self, lane: int) -> str:
        """Describes the last exchange with this lane's connection, to follow an error's first line."""
        connection = self._asked.get(lane - lane % self._size)
        return connection.describe_exchange() if connection else ""

    def close(self) -> None:
        self._connector.close()


def until_done(work: Callable[[], Result]) -> Result:
    """Does the work again whenever a game leaves during it. The work must begin each episode that it plays."""
    while True:
        with suppress(GameLeft):
            return work()
