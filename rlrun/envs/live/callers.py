"""Listens on loopback, and tells games from other callers by their answer to a first request."""

import os
import queue
import selectors
import socket
import threading
from codecs import BOM_UTF8
from collections import deque
from contextlib import suppress

from rlrun.data.answers import RESET, Framing, is_answer, is_list_of_answers, missing
from rlrun.data.lines import MAX_LINE_BYTES
from rlrun.data.steps import LineFault
from rlrun.envs.live.connection import BLOCK, CHARACTERS_SHOWN, LINES_SHOWN
from rlrun.envs.live.log import log_line
from rlrun.errors import ConfigError

HOST = "127.0.0.1"
MOST_SILENT = 32


class Callers:
    """A thread sends each caller a reset, and puts those that answer it without a fault into `games`.

    Any other line drops its caller, and adds a sentence to `dropped`. A silent caller may be a game that is still
    loading, so it stays until `MOST_SILENT` later ones have come.
    """

    def __init__(self, port: int, arenas: int | None) -> None:
        try:
            self._server = socket.create_server((HOST, port))
        except OSError as error:
            cause = os.strerror(error.errno or 0)
            remedy = "end the program that has it, or give another port"
            raise ConfigError("env.port", f"cannot listen on {HOST}:{port}: {cause}; {remedy}") from None
        self._server.setblocking(False)
        self.port: int = self._server.getsockname()[1]
        self.games: queue.SimpleQueue[socket.socket] = queue.SimpleQueue()
        self.dropped: deque[str] = deque(maxlen=LINES_SHOWN)
        self._framing = Framing(arenas)  # The thread has its own, since a decoder changes with what it reads.
        self._silent: dict[socket.socket, bytes] = {}  # with what each has sent so far, the oldest first
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._server, selectors.EVENT_READ)
        self._is_closed = False
        self._thread = threading.Thread(target=self._serve, name="rlrun-game-port", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._is_closed = True
        self._thread.join()
        self._selector.close()
        for one in (self._server, *self._silent):
            one.close()
        while not self.games.empty():
            self.games.get().close()

    def _serve(self) -> None:
        while not self._is_closed:
            for key, _ in self._selector.select(0.1):
                if key.fileobj is self._server:
                    self._accept()
                elif isinstance(key.fileobj, socket.socket) and key.fileobj in self._silent:
                    self._hear(key.fileobj)

    def _accept(self) -> None:
        with suppress(OSError):  # The caller may be gone already. Reading then drops it.
            caller, _ = self._server.accept()
            if len(self._silent) == MOST_SILENT:
                self._release(next(iter(self._silent))).close()
            self._silent[caller] = b""
            self._selector.register(caller, selectors.EVENT_READ)
            caller.settimeout(1)
            caller.sendall(self._framing.line_of([RESET % 0]))

    def _hear(self, caller: socket.socket) -> None:
        try:
            block = caller.recv(BLOCK)
        except OSError:
            block = b""
        self._silent[caller] += block
        line, newline, _ = self._silent[caller].removeprefix(BOM_UTF8).lstrip().partition(b"\n")
        if block and not newline and line[:1] in b"{[" and len(line) <= MAX_LINE_BYTES:
            return
        try:
            self._require_answer(line + newline)
        except LineFault as fault:
            if line:
                text = f"dropped a connection: {fault}; it wrote {line[:CHARACTERS_SHOWN]!r}"
                log_line(self.port, text.encode())
                self.dropped.append(text)
            self._release(caller).close()
        else:
            self.games.put(self._release(caller))

    def _require_answer(self, line: bytes) -> None:
        if not (line.endswith(b"\n") and (is_answer(line) or is_list_of_answers(line))):
            raise LineFault("its first line is no answer")
        first = self._framing.answers_in(line)[0]
        first.require_whole(follows_reset=True)
        if not (first.actions or first.axes()):
            raise missing("Actions")

    def _release(self, caller: socket.socket) -> socket.socket:
        self._selector.unregister(caller)
        del self._silent[caller]
        return caller
