"""Connections over TCP, for `env.port`. None of them has a time-out, since a person may be debugging the game."""

import queue
import socket
from contextlib import ExitStack, suppress
from functools import partial
from time import monotonic, sleep

from rlrun.config.schema import EnvConfig, seconds
from rlrun.data.answers import Framing
from rlrun.data.steps import LineFault
from rlrun.envs.live.callers import HOST, Callers
from rlrun.envs.live.connection import BLOCK, Connection, indented
from rlrun.envs.live.program import SECONDS_TO_END, Program
from rlrun.errors import GameLeft, RunError
from rlrun.records import Listener, Waiting
from rlrun.system.stopping import raise_if_stopped

_TICK = 0.5  # seconds between looks at signals and programs, during a wait


class SocketConnection(Connection):
    def __init__(self, game: socket.socket, framing: Framing, port: "Port") -> None:
        super().__init__(framing, port.number)
        game.settimeout(_TICK)
        self.has_left = False
        self._socket = game
        self._port = port
        self._ticks = 0  # since the last request

    def close(self) -> None:
        self._socket.close()

    def _write(self, request: bytes) -> None:
        self._ticks = 0
        while request:
            try:
                request = request[self._socket.send(request) :]
            except TimeoutError:
                self._wait_on()
            except OSError:
                return

    def _read(self) -> bytes:
        while True:
            try:
                return self._socket.recv(BLOCK)
            except TimeoutError:
                self._wait_on()
            except OSError:
                return b""

    def _wait_on(self) -> None:
        raise_if_stopped()
        self._ticks += 1
        if self._ticks == self._port.ticks_until_warning:
            self._port.warn_of_silence("answered", self.describe_exchange())

    def _error_at_end(self, what: str) -> Exception:
        self.has_left = True
        self.close()
        return self._port.error_after_leaving(what)

    def _describe_output(self) -> list[str]:
        return self._port.describe_output()


class Port:
    """The `Connector` that games connect to. One that has left is replaced by the next that comes."""

    def __init__(self, config: EnvConfig, framing: Framing, listener: Listener) -> None:
        self._config = config
        self._framing = framing
        self._listener = listener
        self._callers = Callers(config.port or 0, config.arenas)
        self.number = self._callers.port
        self.ticks_until_warning = max(round(seconds(config.worker_timeout) / _TICK), 1)
        self._programs: list[Program] = []
        self._connections: list[SocketConnection] = []
        self._has_lost_one = False
        self._reported: set[str] = set()

    def start(self, count: int) -> None:
        while self._config.command and len(self._programs) < count:
            self._programs.append(Program(self._config, self.number))

    def connections(self, count: int) -> list[SocketConnection]:
        if self._has_lost_one:
            for place, connection in enumerate(self._connections):
                if connection.has_left:
                    self._connections[place] = self._next_game("the game to come back")
            self._has_lost_one = False
        while (place := len(self._connections)) < count:
            self.start(count)
            self._connections.append(self._next_game(f"game {place + 1} of {count}" if place else "the game"))
        return self._connections

    def error_after_leaving(self, what: str) -> Exception:
        """The end of a program that rlrun started is a fault, since nobody is going to start it again."""
        self._has_lost_one = True
        until = monotonic() + SECONDS_TO_END
        while self._programs and monotonic() < until:
            if ending := self._ending():
                return LineFault(f"the game {ending}, and {what}")
            sleep(0.02)
        return GameLeft(f"the game has closed its connection to port {self.number}", partial(self.connections, 0))

    def warn_of_silence(self, failed_to: str, details: str) -> None:
        problem = f"the game has not {failed_to} for {seconds(self._config.worker_timeout):g} s, and rlrun waits on"
        self._tell(f"{problem}; each answer must end with a newline{details}", is_warning=True)

    def describe_output(self) -> list[str]:
        """Which program has which connection is not known, so it takes those that have ended, or else all."""
        programs = [program for program in self._programs if program.has_ended] or self._programs
        return [line for program in programs for line in program.describe_output()]

    def close(self) -> None:
        self._callers.close()
        for connection in self._connections:
            connection.close()
        with ExitStack() as closers:
            for program in self._programs:
                closers.callback(program.close)

    def _next_game(self, awaited: str) -> SocketConnection:
        raise_if_stopped()
        if self._callers.games.empty() or not self._connections:
            advice = "" if self._programs else "; start it now, or press Play"
            self._tell(f"waiting for {awaited} on {HOST}:{self.number}{advice}")
        ticks = 0
        while True:
            with suppress(queue.Empty):
                game = self._callers.games.get(timeout=_TICK)
                game.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                return SocketConnection(game, self._framing, self)
            raise_if_stopped()
            ending = self._ending()
            self._report_dropped()
            if ending:
                problem = f"the game {ending}, and did not answer on port {self.number}, which RLRUN_PORT names"
                raise RunError(f"{self._config.name}: {problem}{indented(self.describe_output())}")
            ticks += 1
            if self._programs and ticks == self.ticks_until_warning:
                self.warn_of_silence(f"answered on port {self.number}", indented(self.describe_output()))

    def _report_dropped(self) -> None:
        """A game with a fault may connect again and again, so each sentence is shown once."""
        while self._callers.dropped:
            if (text := self._callers.dropped.popleft()) not in self._reported:
                self._reported.add(text)
                self._tell(text, is_warning=True)

    def _tell(self, text: str, is_warning: bool = False) -> None:
        self._listener(Waiting(text, is_warning, port=self.number, needs_person=not self._programs))

    def _ending(self) -> str | None:
        return next((program.ending(0) for program in self._programs if program.has_ended), None)
