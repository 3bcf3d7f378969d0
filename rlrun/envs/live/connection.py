"""The connection seam: a game gets a line, and answers with one. `pipes.py` and `sockets.py` have its two forms."""

from abc import ABC, abstractmethod
from codecs import BOM_UTF8
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Protocol

from rlrun.data.answers import Framing
from rlrun.data.lines import MAX_LINE_BYTES
from rlrun.data.steps import LineFault
from rlrun.envs.live.log import log_line

LINES_SHOWN, CHARACTERS_SHOWN = 10, 300
BLOCK = 1 << 16


class Connection(ABC):
    """`ask` and `answer` are separate calls, so that many games work at once. `answer` raises `LineFault`.

    `label` marks its lines in game.log.
    """

    def __init__(self, framing: Framing, label: int) -> None:
        self.request = self.line = b""
        self._framing = framing
        self._label = label
        self._is_asked = False
        self._unread = b""
        self._other_lines: deque[bytes] = deque(maxlen=LINES_SHOWN)  # since the last answer
        self._has_answered = self._has_hidden_answer = False

    def ask(self, request: bytes) -> None:
        if self._is_asked:  # A fault in another connection has left this answer unread.
            with suppress(LineFault):
                self.answer()
        self.request = request
        self._is_asked = True
        self._write(request)

    def answer(self) -> bytes:
        """Gives the next line that is meant as an answer. Other lines go to the log."""
        line = self._read()
        if self._unread or line.find(b"\n") != len(line) - 1 or not self._framing.is_answer(line):
            line = self._answer_among_other_lines(line)
        self.line = line
        self._is_asked = False
        self._has_answered = True
        return line

    def describe_exchange(self) -> str:
        """Gives the last request, the last line and the end of the other output, to follow an error's first line."""
        parts = {"rlrun wrote": self.request, "the game wrote": self.line}
        lines = [f"{who}: {shown(line)}" for who, line in parts.items() if line]
        if others := list(self._other_lines):
            lines += ["it also wrote these lines, which are no answers:", *(f"  {shown(line)}" for line in others)]
        return indented(lines + self._describe_output())

    @abstractmethod
    def _write(self, request: bytes) -> None:
        """Writing to a game that has ended is no error, since `answer` reports that."""

    @abstractmethod
    def _read(self) -> bytes:
        """Waits for the next bytes. It gives none once the game has ended."""

    @abstractmethod
    def _error_at_end(self, what: str) -> Exception:
        """Explains why `_read` gave nothing. `what` is what the game failed to do."""

    @abstractmethod
    def _describe_output(self) -> list[str]:
        """Gives the last lines that the game's program printed elsewhere."""

    def _answer_among_other_lines(self, block: bytes) -> bytes:
        while block:
            *lines, self._unread = (self._unread + block).split(b"\n")
            answers = []
            for line in (line.removeprefix(BOM_UTF8) for line in lines):
                if self._framing.is_answer(line):
                    answers.append(line)
                elif line.strip():
                    log_line(self._label, line)
                    self._other_lines.append(line)
                    self._has_hidden_answer |= self._framing.hides_answer(line, b"Reset" in self.request)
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
            block = self._read()
        self.line = self._unread
        self._is_asked = False
        raise self._error_at_end("did not finish its line" if b"{" in self._unread else "did not answer")


class Connector(Protocol):
    """Owns a game's connections, and the programs that rlrun starts for them."""

    def start(self, count: int) -> None:
        """Starts the programs for this many connections, where they are missing. It does not wait for them."""

    def connections(self, count: int) -> Sequence[Connection]:
        """Gives at least this many, in a fixed order, once they are there."""

    def close(self) -> None: ...


def shown(line: bytes) -> str:
    text = line.decode(errors="replace").rstrip()
    return text if len(text) <= CHARACTERS_SHOWN else f"{text[:CHARACTERS_SHOWN]}..."


def indented(lines: list[str]) -> str:
    return "".join(f"\n  {line}" for line in lines)
