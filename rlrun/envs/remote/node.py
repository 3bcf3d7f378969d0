"""The code that runs on a node of the cluster. It does not import Ray, which makes an actor of `Node`."""

import socket
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple

from rlrun.envs.workers.process import Command, WorkerFailure, rollout_in
from rlrun.envs.workers.vector_env import CLOSE_SECONDS, Worker, shared_copy
from rlrun.errors import RlrunError
from rlrun.records import Array, Rollout
from rlrun.system.cluster import version_mismatch
from rlrun.system.processes import close_all

RowsByField = dict[str, Array]
"""One row of some fields of a rollout, by the fields' names. Each is `[lanes, ...]`."""


class Reply(NamedTuple):
    """A worker's answer, and what it wrote into its rollout."""

    answer: Any
    observed: RowsByField
    """What the agents see now: the fields that have T + 1 rows."""
    outcome: RowsByField
    """After a step, the other fields."""


class Node:
    """Runs the same worker process as the trainer would, and carries its rollouts' rows in place of shared memory.

    Its rollouts hold one time step. So `open` brings arrays instead of shared memory, and `step` brings the actions
    instead of their row. All other commands pass as they are.
    """

    def __init__(self, make_host: Callable[[], Any], lanes: range, rlrun_version: str) -> None:
        self._mismatch = version_mismatch(rlrun_version)
        self._worker = Worker(make_host, lanes, import_main=False)
        self._rollouts: list[Rollout] = []

    def ask(self, command: Command, timeout: float) -> Reply | WorkerFailure:
        try:
            if self._mismatch:
                raise self._mismatch
            return self._reply(command, timeout)
        except RlrunError as error:
            error.add_note(f"the worker ran on the node {socket.gethostname()}")
            return WorkerFailure.of(error)._replace(has_died=self._worker.has_died)

    def close(self) -> None:
        close_all([self._worker], CLOSE_SECONDS)

    def _reply(self, command: Command, timeout: float) -> Reply:
        def answer(*command: Any) -> Any:
            self._worker.send(command)
            return self._worker.answer(timeout)

        match command:
            case ("open", task, rollout, *rest):
                with ExitStack() as names:
                    shared = shared_copy(rollout, names)
                    self._rollouts.append(rollout_in(shared))
                    return Reply(answer("open", task, shared, range(rollout.action.shape[1]), *rest), {}, {})
            case ("step", number, action):
                rollout = self._rollouts[number]
                rollout.action[0] = action
                result = answer("step", number, 0)
                for field in _fields(rollout, rows=2).values():
                    field[0] = field[1]
                return Reply(result, _first_rows(rollout, rows=2), _first_rows(rollout, rows=1))
            case ("restart" | "replay_action", number, *_):
                return Reply(answer(*command), _first_rows(self._rollouts[number], rows=2), {})
        return Reply(answer(*command), {}, {})


def _fields(rollout: Rollout, rows: int) -> dict[str, Array]:
    return {name: field for name, field in rollout._asdict().items() if field is not None and len(field) == rows}


def _first_rows(rollout: Rollout, rows: int) -> RowsByField:
    return {name: field[0].copy() for name, field in _fields(rollout, rows).items()}
