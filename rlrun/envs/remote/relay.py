"""Stands in for one worker that runs on another machine, and builds it again when it dies."""

from collections.abc import Callable
from copy import deepcopy
from time import monotonic
from typing import Any, NoReturn, Protocol

from rlrun.envs.remote.journal import Journal
from rlrun.envs.remote.node import Reply, RowsByField
from rlrun.envs.workers.process import Command, WorkerFailure, rollout_in
from rlrun.records import Listener, Notice, Rollout

MOST_REBUILDS = 3
CALM_SECONDS = 600  # Once a worker has worked for this long, its earlier deaths no longer count.
_RESUME_CUTS = "A resume cuts those episodes as truncated"


class NodeHandle(Protocol):
    """A `Node`, wherever it runs."""

    def ask(self, command: Command, timeout: float) -> Reply | WorkerFailure: ...

    def close(self) -> None: ...


class Relay:
    """Takes a local worker's commands, and writes into the trainer's rollouts as that would. `place` starts a node."""

    def __init__(self, place: Callable[[], NodeHandle], lanes: range, notify: Listener) -> None:
        self._place = place
        self._lanes = lanes
        self._notify = notify
        self._node = place()
        self._journal = Journal()
        self._is_closed = False
        self._rollouts: list[Rollout] = []
        self._rebuilds = 0
        self._works_since = monotonic()

    def ask(self, command: Command, timeout: float) -> Any:
        match command:
            case ("open", task, shared, lanes, *rest):
                rollout = rollout_in(shared).of_lanes(lanes)
                self._rollouts.append(rollout)
                reply = self._reply(("open", task, deepcopy(rollout.first(1)), *rest), timeout)
            case ("step", number, t):
                reply = self._reply(("step", number, self._rollouts[number].action[t].copy()), timeout)
                self._write(number, reply.outcome, t, slice(None))
                self._write(number, reply.observed, t + 1, slice(None))
            case ("restart", number, episodes, _):
                reply = self._reply(command, timeout)
                self._write(number, reply.observed, 0, list(episodes))
            case ("replay_action", number, lane, _):
                reply = self._reply(command, timeout)
                self._write(number, reply.observed, 0, [lane])
            case _:
                reply = self._reply(command, timeout)
        return reply.answer

    def close(self) -> None:
        self._is_closed = True
        self._node.close()

    def _write(self, number: int, rows: RowsByField, row: int, lanes: slice | list[int]) -> None:
        for name, values in rows.items():
            getattr(self._rollouts[number], name)[row, lanes] = values[lanes]

    def _reply(self, command: Command, timeout: float) -> Reply:
        reply = self._node.ask(command, timeout)
        if isinstance(reply, WorkerFailure) and monotonic() - self._works_since > CALM_SECONDS:
            self._rebuilds = 0
        while isinstance(reply, WorkerFailure):
            if not reply.has_died or self._is_closed or command == ("copies", "close"):
                reply.raise_here()
            reply = self._rebuild(reply, command) or self._node.ask(command, timeout)
            self._works_since = monotonic()
        self._journal.record(command, timeout, reply)
        return reply

    def _rebuild(self, death: WorkerFailure, command: Command) -> WorkerFailure | None:
        """Brings a new worker to where the dead one was before `command`. Gives the new one's failure, if any."""
        if self._rebuilds == MOST_REBUILDS:
            _give_up(death, f"It has died {MOST_REBUILDS + 1} times in short succession, so it is not built again")
        if (entries := self._journal.entries_before(command)) is None:
            _give_up(death, f"This kind of environment cannot replay its open episodes. {_RESUME_CUTS}")
        self._notify(Notice(f"{death.error}; it is built again, and replays its open episodes", is_warning=True))
        self._rebuilds += 1
        self._node.close()
        self._node = self._place()
        for entry in entries:
            if isinstance(reply := self._node.ask(entry.command, entry.timeout), WorkerFailure):
                return reply
            if not entry.is_repeated_by(reply):
                problem = f"In a new worker, the same seed and actions gave lane {self._lanes[entry.lane or 0]} another"
                _give_up(death, f"{problem} episode, so the environment does not follow its seed. {_RESUME_CUTS}")
        return None


def _give_up(death: WorkerFailure, reason: str) -> NoReturn:
    error = type(death.error)(f"{death.error}. {reason}")
    error.__notes__ = getattr(death.error, "__notes__", [])
    death._replace(error=error).raise_here()
