"""The trainer's end of workers on a Ray cluster.

A child process is the cluster's driver. Ray ends a driver whose cluster is gone, and the trainer has to outlive that
in order to save.
"""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection, wait
from typing import Any

from rlrun.config.schema import EnvConfig, seconds
from rlrun.envs.workers.process import Command, WorkerFailure
from rlrun.envs.workers.vector_env import CLOSE_SECONDS
from rlrun.errors import RlrunError, RunError
from rlrun.records import Listener, Notice
from rlrun.system.cluster import require_reachable
from rlrun.system.processes import DEAD, Child, close_all

WITHOUT_CLUSTER = "With env.ray=null, the workers run on this machine"


class DriverProcess(Child):
    """The trainer's handle on the process that has joined the cluster at `address`."""

    def __init__(self, address: str, listener: Listener) -> None:
        self._address = address
        self._listener = listener
        self._is_waiting = False
        super().__init__(_drive, import_main=False)

    def ask(self, *command: Any) -> Any:
        """Calls a method of `driver.Driver`. Time-outs are kept there and on the nodes."""
        if self._is_waiting:
            raise RunError("a worker has failed")
        self._is_waiting = True
        self.send(command)
        while isinstance(answer := self._next_message(), Notice):
            self._listener(answer)
        if answer is DEAD:
            problem = f"lost the Ray cluster at {self._address}: its driver {self.describe_exit()}"
            raise RunError(f"{problem}. {WITHOUT_CLUSTER}")
        if isinstance(answer, WorkerFailure):
            answer.raise_here()
        self._is_waiting = False
        return answer

    def _next_message(self) -> Any:
        while not wait([self.connection], 1) and self.process.is_alive():
            pass
        return self.receive()


class RayTransport:
    """Workers that the driver keeps on the cluster. It reads and writes the trainer's shared memory for them."""

    def __init__(self, driver: DriverProcess, make_host: Callable[[], Any], shares: list[range]) -> None:
        self._driver = driver
        self._group = driver.ask("start", make_host, shares)

    def exchange(self, commands: dict[range, Command], timeout: float) -> list[Any]:
        answers: list[Any] = self._driver.ask("exchange", self._group, commands, timeout)
        return answers

    def close(self) -> None:
        with suppress(RlrunError):  # After a failure, the workers end with the driver.
            self._driver.ask("end", self._group)


_drivers: dict[str, DriverProcess] = {}


def joined(config: EnvConfig, closers: ExitStack, listener: Listener) -> DriverProcess:
    """Joins the cluster and reserves a CPU for each worker, until `closers` closes.

    A second call in that time gives the same driver. So evaluation's workers use the CPUs of training's, which are
    idle meanwhile.
    """
    assert config.ray
    if config.ray not in _drivers:
        try:
            require_reachable(config.ray, "env.ray")
            driver = _drivers[config.ray] = DriverProcess(config.ray, listener)
            closers.callback(_drivers.pop, config.ray)
            closers.callback(close_all, [driver], 4 * CLOSE_SECONDS)
            driver.ask("join", config.ray, config.workers, seconds(config.worker_timeout))
        except RlrunError as error:
            error.add_note(WITHOUT_CLUSTER)
            raise
    return _drivers[config.ray]


def _drive(trainer: Connection) -> None:
    from rlrun.envs.remote.driver import serve  # Only this process imports Ray.

    serve(trainer)
