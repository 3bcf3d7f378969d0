"""Connections over a program's stdin and stdout."""

import os
import threading
from contextlib import ExitStack

from rlrun.config.schema import EnvConfig, seconds
from rlrun.data.answers import Framing
from rlrun.data.steps import LineFault
from rlrun.envs.live.connection import BLOCK, Connection
from rlrun.envs.live.program import SECONDS_TO_END, Program

SECONDS_AFTER_HIDDEN_ANSWER = 5.0  # The text before a first answer may also be an echo, with the answer to follow.


class PipeConnection(Connection):
    def __init__(self, config: EnvConfig, framing: Framing) -> None:
        self._program = Program(config)
        process = self._program.process
        super().__init__(framing, process.pid)
        self._stdin = process.stdin.fileno()
        self._stdout = process.stdout.fileno()
        self._timeout = seconds(config.worker_timeout)
        self._has_timed_out = False
        self._waits = 0  # It counts up before and after each wait for the game, so it is odd during one.
        self._is_closed = threading.Event()
        threading.Thread(target=self._watch, name="rlrun-game-timeout", daemon=True).start()

    def answer(self) -> bytes:
        self._waits += 1
        try:
            return super().answer()
        finally:
            self._waits += 1

    def close(self) -> None:
        self._is_closed.set()
        self._program.log_lines(self._program.process.stdout, is_left_out=self._framing.is_answer)
        self._program.close()

    def _write(self, request: bytes) -> None:
        self._waits += 1
        try:  # noqa: SIM105 (`suppress` would take as long as the write)
            os.write(self._stdin, request)
        except OSError:
            pass
        self._waits += 1

    def _read(self) -> bytes:
        return os.read(self._stdout, BLOCK)

    def _error_at_end(self, what: str) -> Exception:
        if self._has_timed_out and self._has_hidden_answer:
            return LineFault("the game's answer follows other text on its line; end that text with a newline")
        if self._has_timed_out:
            return LineFault(f"the game {what} within env.worker_timeout, {self._timeout:g} s; {self._remedy()}")
        return LineFault(f"the game {self._program.ending(SECONDS_TO_END) or 'closed its stdout'}, and {what}")

    def _describe_output(self) -> list[str]:
        return self._program.describe_output()

    def _remedy(self) -> str:
        if b"{" in self._unread:
            return "end each answer with a newline, and flush stdout"
        if self._has_answered:
            return "raise that if the game needs longer for a step, or else flush stdout after each answer"
        return "raise that if the game needs longer to start, or else flush stdout after each answer"

    def _watch(self) -> None:
        """Kills a game that hangs, so that the read returns. It counts ticks, so that Ctrl-Z causes no time-out."""
        tick = min(self._timeout / 10, 0.5)
        seen = 0
        waited = stuck = 0.0
        while not self._is_closed.wait(tick):
            waited = waited + tick if self._waits == seen and seen % 2 else 0.0
            seen = self._waits
            is_stuck = self._has_hidden_answer and not self._has_answered
            stuck = stuck + tick if is_stuck else 0.0
            # A child of a game that has ended may still hold its stdout open.
            is_left = waited and self._program.has_ended
            if is_left or waited >= self._timeout or stuck >= SECONDS_AFTER_HIDDEN_ANSWER:
                self._has_timed_out = not self._program.has_ended
                self._program.kill()
                return


class Pipes:
    """The `Connector` that starts a process for each connection."""

    def __init__(self, config: EnvConfig, framing: Framing) -> None:
        self._config = config
        self._framing = framing
        self._connections: list[PipeConnection] = []

    def start(self, count: int) -> None:
        while len(self._connections) < count:
            self._connections.append(PipeConnection(self._config, self._framing))

    def connections(self, count: int) -> list[PipeConnection]:
        self.start(count)
        return self._connections

    def close(self) -> None:
        with ExitStack() as closers:
            for connection in self._connections:
                closers.callback(connection.close)
