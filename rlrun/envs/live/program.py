"""A process of `env.command`, whose output goes to game.log."""

import os
import subprocess
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from rlrun.config.schema import EnvConfig
from rlrun.envs.live.connection import BLOCK, LINES_SHOWN, shown
from rlrun.envs.live.log import log_line
from rlrun.errors import ConfigError
from rlrun.system.processes import ChildProcess, describe_status

SECONDS_TO_END = 3.0


class Program:
    """With a `port`, it finds that in RLRUN_PORT, and its stdout is logged as its stderr is."""

    def __init__(self, config: EnvConfig, port: int | None = None) -> None:
        command = list(map(str, config.command or ()))
        variables = {name: value for name, value in os.environ.items() if name != "RLRUN_PORT"}
        variables |= {"RLRUN_PORT": str(port)} if port else {}
        pipe = subprocess.PIPE
        try:
            self._child = ChildProcess(
                command, env=variables, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT if port else pipe
            )
        except (OSError, ValueError) as error:
            hint = "; no shell runs it, so give each word as an entry of the list" * (" " in command[0])
            cause = getattr(error, "strerror", error)
            raise ConfigError("env.command", f"cannot start {command[0]}: {cause}{hint}") from None
        self.process: Any = self._child.process
        self._logged = "output" if port else "stderr"
        self._last_lines: deque[bytes] = deque(maxlen=LINES_SHOWN)
        self._readers: list[threading.Thread] = []
        self.log_lines(self.process.stdout if port else self.process.stderr)

    @property
    def has_ended(self) -> bool:
        return self.process.poll() is not None

    def ending(self, seconds: float) -> str | None:
        """Says how the process ended, if it does so within this time."""
        try:
            return describe_status(self.process.wait(seconds))
        except subprocess.TimeoutExpired:
            return None

    def describe_output(self) -> list[str]:
        self._readers[0].join(1 if self.has_ended else 0.1)
        lines = [f"  {shown(line)}" for line in list(self._last_lines)]
        return [f"the end of its {self._logged}:", *lines] if lines else []

    def log_lines(self, stream: Any, is_left_out: Callable[[bytes], bool] = lambda _: False) -> None:
        """Logs the stream's lines in the background, until it ends."""

        def read() -> None:
            with stream:
                for line in iter(partial(stream.readline, BLOCK), b""):
                    if not is_left_out(line):
                        log_line(self.process.pid, line)
                        self._last_lines.append(line)

        self._readers.append(threading.Thread(target=read, name="rlrun-game-output", daemon=True))
        self._readers[-1].start()

    def kill(self) -> None:
        self._child.end(0)

    def close(self) -> None:
        with suppress(OSError):
            self.process.stdin.close()
        self._child.end(SECONDS_TO_END)
        for reader in self._readers:
            reader.join(1)
