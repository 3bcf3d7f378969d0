"""One process of a live game, which gets a line and answers with one."""

import os
import subprocess
import threading
from codecs import BOM_UTF8
from collections import deque
from contextlib import suppress
from functools import partial
from typing import Any

from rlrun.config.schema import EnvConfig, seconds
from rlrun.data.answers import hides_answer, is_answer
from rlrun.data.lines import MAX_LINE_BYTES
from rlrun.data.steps import LineFault
from rlrun.envs.live.log import OUTPUT
from rlrun.errors import ConfigError
from rlrun.system.processes import ChildProcess, describe_status

LINES_SHOWN, CHARACTERS_SHOWN = 10, 300
SECONDS_TO_END = 3.0
SECONDS_AFTER_HIDDEN_ANSWER = 5.0  # The text before a first answer may also be an echo, with the answer to follow.
_BLOCK = 1 << 16


class GameProcess:
    """`ask` and `answer` are separate calls, so that many games work at once. `answer` raises `LineFault`."""

    def __init__(self, config: EnvConfig, render_mode: str | None = None) -> None:
        command = list(map(str, config.command or ()))
        pipe = subprocess.PIPE
        try:
            self._program = ChildProcess(command, stdin=pipe, stdout=pipe, stderr=pipe)
        except (OSError, ValueError) as error:
            hint = "; no shell runs it, so give each word as an entry of the list" * (" " in command[0])
            cause = getattr(error, "strerror", error)
            raise ConfigError("env.command", f"cannot start {command[0]}: {cause}{hint}") from None
        process: Any = self._program.process
        self._process = process
        self._stdin = process.stdin.fileno()
        self._stdout = process.stdout.fileno()
        self._timeout = seconds(config.worker_timeout)
        self._has_timed_out = False
        self._waits = 0  # It counts up before and after each wait for the game, so it is odd during one.
        self._is_asked = False
        self._unread = b""
        self.request = self.line = b""
        self._stderr: deque[str] = deque(maxlen=LINES_SHOWN)
        self._other_lines: deque[bytes] = deque(maxlen=LINES_SHOWN)  # on stdout, since the last answer
        self._has_answered = self._has_hidden_answer = False
        self._is_closed = threading.Event()
        self._stderr_reader = threading.Thread(target=self._read_stderr, name="rlrun-game-stderr", daemon=True)
        self._stderr_reader.start()
        threading.Thread(target=self._watch, name="rlrun-game-timeout", daemon=True).start()

    def ask(self, request: bytes) -> None:
        if self._is_asked:  # A fault in another lane has left this answer unread.
            with suppress(LineFault):
                self.answer()
        self.request = request
        self._is_asked = True
        self._waits += 1
        try:  # noqa: SIM105 (`suppress` would take as long as the write)
            os.write(self._stdin, request)
        except OSError:  # The game has ended, and `answer` says how.
            pass
        self._waits += 1

    def answer(self) -> bytes:
        """Gives the next line that is meant as an answer. Other lines go to the log."""
        self._waits += 1
        try:
            line = os.read(self._stdout, _BLOCK)
            if self._unread or line.find(b"\n") != len(line) - 1 or not is_answer(line):
                line = self._answer_among_other_lines(line)
        finally:
            self._waits += 1
        self.line = line
        self._is_asked = False
        self._has_answered = True
        return line

    def describe_exchange(self) -> str:
        """Gives the last request, the last line and the end of the other output, to follow an error's first line."""
        self._stderr_reader.join(1 if self._process.poll() is not None else 0.1)
        parts = {"rlrun wrote": self.request, "the game wrote": self.line}
        lines = [f"{who}: {_shown(line)}" for who, line in parts.items() if line]
        if others := list(self._other_lines):
            lines += ["its stdout had these lines, which are no answers:", *(f"  {_shown(line)}" for line in others)]
        if stderr := list(self._stderr):
            lines += ["the end of its stderr:", *(f"  {line[:CHARACTERS_SHOWN]}" for line in stderr)]
        return "".join(f"\n  {line}" for line in lines)

    def close(self) -> None:
        self._is_closed.set()
        with suppress(OSError):
            self._process.stdin.close()
        reader = threading.Thread(target=self._read_last_lines, name="rlrun-game-stdout", daemon=True)
        reader.start()
        self._program.end(SECONDS_TO_END)
        for thread in (reader, self._stderr_reader):
            thread.join(1)

    def _answer_among_other_lines(self, block: bytes) -> bytes:
        while block:
            *lines, self._unread = (self._unread + block).split(b"\n")
            answers = []
            for line in (line.removeprefix(BOM_UTF8) for line in lines):
                if is_answer(line):
                    answers.append(line)
                elif line.strip():
                    self._log(line)
                    self._other_lines.append(line)
                    self._has_hidden_answer |= hides_answer(line, b"Reset" in self.request)
            self.line = answers[-1] if answers else self._unread
            if len(answers) > 1:
                raise LineFault(
                    "the game answered one request twice; print other lines with the protocol's names to stderr"
                )
            if answers:
                self._other_lines.clear()
                self._has_hidden_answer = False
                return answers[0]
            if len(self._unread) > MAX_LINE_BYTES:
                raise LineFault(f"the line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB")
            block = os.read(self._stdout, _BLOCK)
        self.line = self._unread
        self._is_asked = False
        what = "did not finish its line" if b"{" in self._unread else "did not answer"
        if self._has_timed_out and self._has_hidden_answer:
            raise LineFault("the game's answer follows other text on its line; end that text with a newline")
        if self._has_timed_out:
            raise LineFault(f"the game {what} within env.worker_timeout, {self._timeout:g} s; {self._remedy()}")
        try:
            raise LineFault(f"the game {describe_status(self._process.wait(SECONDS_TO_END))}, and {what}")
        except subprocess.TimeoutExpired:
            raise LineFault(f"the game closed its stdout, and {what}") from None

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
            is_left = waited and self._process.poll() is not None
            if is_left or waited >= self._timeout or stuck >= SECONDS_AFTER_HIDDEN_ANSWER:
                self._has_timed_out = self._process.poll() is None
                self._program.end(0)
                return

    def _read_stderr(self) -> None:
        with self._process.stderr as stderr:
            for line in iter(partial(stderr.readline, _BLOCK), b""):
                self._stderr.append(self._log(line))

    def _read_last_lines(self) -> None:
        with self._process.stdout as stdout:
            for line in iter(partial(stdout.readline, _BLOCK), b""):
                if not is_answer(line):
                    self._log(line)

    def _log(self, line: bytes) -> str:
        text = line.decode(errors="replace").rstrip()
        OUTPUT.info("[%d] %s", self._process.pid, text)
        return text


def _shown(line: bytes) -> str:
    text = line.decode(errors="replace").strip()
    return text if len(text) <= CHARACTERS_SHOWN else f"{text[:CHARACTERS_SHOWN]}..."
