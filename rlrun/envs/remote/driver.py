"""The body of the process that joins the cluster for a run. It reserves CPUs, and places the workers' actors."""

import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from importlib.metadata import version
from multiprocessing.connection import Connection
from time import monotonic
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy, PlacementGroupSchedulingStrategy

from rlrun.envs.remote.node import Node, Reply
from rlrun.envs.remote.relay import Relay
from rlrun.envs.workers.process import Command, WorkerFailure, worker_name
from rlrun.envs.workers.vector_env import CLOSE_SECONDS, START_SECONDS
from rlrun.errors import ConfigError, RlrunError, RunError
from rlrun.records import Listener, Notice
from rlrun.system.cluster import join
from rlrun.system.processes import traceback_text
from rlrun.system.stopping import STOP_SIGNALS

_RESERVE_SECONDS = 5  # Ray has this long to reserve CPUs that are free.
_SILENCE_SECONDS = 120  # A node reports a time-out itself. One that is silent for this much longer counts as dead.


class RayNode:
    """A `Node` on the cluster, which runs on the CPU with the number `bundle` of the placement group `cpus`."""

    def __init__(self, cpus: Any, bundle: int, notify: Listener, make_host: Callable[[], Any], lanes: range) -> None:
        self._name = worker_name(lanes)

        def create(strategy: Any) -> Any:
            options = ray.remote(Node).options(num_cpus=0, scheduling_strategy=strategy)
            return options.remote(make_host, lanes, version("rlrun"))

        self._handle = create(PlacementGroupSchedulingStrategy(cpus, bundle))
        is_ready = self._handle.__ray_ready__.remote()
        deadline = monotonic() + START_SECONDS
        while not ray.wait([is_ready], timeout=1)[0]:
            if monotonic() > deadline:
                raise RunError(f"the Ray cluster has not started {self._name} in {START_SECONDS} s")
            # Ray moves a lost node's reservations to other nodes, but only if they have CPUs free.
            if not cpus.wait(_RESERVE_SECONDS) and (nodes := _nodes_with_cpus()):
                ray.kill(self._handle)
                self._handle = create(NodeAffinitySchedulingStrategy(nodes[bundle % len(nodes)], soft=True))
                notify(Notice(f"no CPU of the cluster is free, so {self._name} shares one", is_warning=True))
                break

    def ask(self, command: Command, timeout: float) -> Reply | WorkerFailure:
        try:
            pending = self._handle.ask.remote(command, timeout)
            reply: Reply | WorkerFailure = ray.get(pending, timeout=timeout + _SILENCE_SECONDS)
        except GetTimeoutError:
            return WorkerFailure(RunError(f"{self._name} is on a node that does not answer"), "", has_died=True)
        except RayError as error:
            reason = str(error).strip().splitlines()[-1].strip()
            return WorkerFailure(RunError(f"{self._name} was lost (Ray says: {reason})"), str(error), has_died=True)
        return reply

    def close(self) -> None:
        ray.wait([self._handle.close.remote()], timeout=2 * CLOSE_SECONDS)
        ray.kill(self._handle)


class Driver:
    """The commands that the trainer sends. A group is the workers of one task, and each has a thread here."""

    def __init__(self, notify: Listener) -> None:
        self._notify = notify
        self._groups: list[tuple[ThreadPoolExecutor, dict[range, Relay]]] = []

    def join(self, address: str, workers: int, timeout: float) -> None:
        """Joins the cluster and reserves all CPUs at once, so that two runs cannot each hold half of theirs."""
        join(address, "env.ray")
        self._cpus = ray.util.placement_group([{"CPU": 1}] * workers, "SPREAD")
        self._bundles = workers
        if not self._cpus.wait(_RESERVE_SECONDS):
            self._notify(Notice(f"{_shortage(workers)}; waiting up to {timeout:g} s for more", is_warning=True))
            if not self._cpus.wait(timeout):
                remedy = "use fewer workers, add nodes, or raise env.worker_timeout to wait longer"
                raise ConfigError("env.workers", f"{_shortage(workers)}; {remedy}")
        nodes = len(set(ray.util.placement_group_table(self._cpus)["bundles_to_node_id"].values()))
        self._notify(Notice(f"the workers run on {nodes} node{'s' * (nodes > 1)} of the Ray cluster"))

    def start(self, make_host: Callable[[], Any], shares: list[range]) -> int:
        """Starts a worker for each share of the lanes, and gives the number of this group."""

        def start_one(index: int, lanes: range) -> Relay:
            place = partial(RayNode, self._cpus, index % self._bundles, self._notify, make_host, lanes)
            return Relay(place, lanes, self._notify)

        threads = ThreadPoolExecutor(len(shares))
        relays = threads.map(start_one, range(len(shares)), shares)
        self._groups.append((threads, dict(zip(shares, relays, strict=True))))
        return len(self._groups) - 1

    def exchange(self, group: int, commands: dict[range, Command], timeout: float) -> list[Any]:
        threads, relays = self._groups[group]
        return list(threads.map(lambda lanes: relays[lanes].ask(commands[lanes], timeout), commands))

    def end(self, group: int) -> None:
        threads, relays = self._groups[group]
        with ThreadPoolExecutor(len(relays) or 1) as closers:  # The group's own threads may be waiting still.
            closers.map(Relay.close, relays.values())
        relays.clear()
        threads.shutdown(wait=False)

    def close(self) -> None:
        for group in range(len(self._groups)):
            self.end(group)
        ray.shutdown()


def serve(trainer: Connection) -> None:
    """Each command names a method of `Driver` with its arguments. Notices may come before its answer."""
    for number in STOP_SIGNALS:  # The trainer acts on these, and needs its workers to finish the step.
        signal.signal(number, signal.SIG_IGN)
    for stream in (1, 2):  # What Ray prints would garble the display. It is in Ray's logs too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    sending = threading.Lock()

    def send(message: object) -> None:
        with sending, suppress(OSError):
            trainer.send(message)

    with closing(Driver(send)) as driver:
        try:
            while command := trainer.recv():
                send(getattr(driver, command[0])(*command[1:]))
        except RlrunError as error:
            send(WorkerFailure.of(error))
        except Exception as error:
            send(WorkerFailure(RunError(f"the Ray cluster failed: {error}"), traceback_text(error)))


def _nodes_with_cpus() -> list[str]:
    return [node["NodeID"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]


def _shortage(workers: int) -> str:
    total, free = (resources.get("CPU", 0) for resources in (ray.cluster_resources(), ray.available_resources()))
    return f"each worker needs a CPU, which makes {workers}, and the Ray cluster has {free:g} free out of {total:g}"
