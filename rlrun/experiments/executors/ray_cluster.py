"""Trials as tasks on a Ray cluster that the user started. No file system is shared with it."""

import logging
import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError, RuntimeEnvSetupError, TaskCancelledError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rlrun.config.resolve import resolve
from rlrun.config.schema import Config
from rlrun.errors import RunError, UserError
from rlrun.experiments.events import SweepListener
from rlrun.experiments.executors.jobs import POLL_SECONDS, Ended, Job, Message
from rlrun.experiments.executors.ray_node import Mailbox, run_trial
from rlrun.experiments.executors.resources import resources_for
from rlrun.experiments.executors.transfer import inputs_of, left_at_home, pack_input, pack_run, replace_run
from rlrun.records import Notice
from rlrun.stopping import keeping_signal_handlers

RETRIES = 3
_CONNECT_SECONDS = 10


class Cluster:
    def __init__(self, gpu_share: float | None) -> None:
        self._gpu_share, self._has_gpus = gpu_share, bool(ray.cluster_resources().get("GPU"))
        # On the sweep's own node, the one that cannot be lost without losing the sweep.
        home = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        self._mailbox = ray.remote(Mailbox).options(num_cpus=0, scheduling_strategy=home).remote()
        self._task = ray.remote(run_trial)
        self._running: dict[Any, Job] = {}
        self._parcels: dict[str, Any] = {}

    def needs(self, config: Config) -> dict[str, float]:
        return resources_for(config, self._has_gpus, self._gpu_share)

    def start(self, job: Job) -> None:
        config = resolve(job.source)
        inputs, needs = inputs_of(config), self.needs(config)
        for pattern in set(inputs.values()) - self._parcels.keys():
            self._parcels[pattern] = ray.put(pack_input(pattern))
        parcels = [self._parcels[pattern] for pattern in inputs.values()]
        task = self._task.options(num_cpus=needs["CPU"], num_gpus=needs["GPU"], max_retries=RETRIES)
        so_far = pack_run(Path(str(job.run)))
        self._running[task.remote(job, version("rlrun"), inputs, self._mailbox, so_far, *parcels)] = job

    def news(self) -> Iterator[Message]:
        ready, _ = ray.wait(list(self._running), timeout=POLL_SECONDS)
        yield from ray.get(self._mailbox.collect.remote())
        for task in ready:
            yield _bring_home(task, self._running.pop(task))

    def stop(self) -> None:
        begun = ray.get(self._mailbox.stop.remote())
        for task, job in self._running.items():
            if job.number not in begun:
                ray.cancel(task)


@contextmanager
def joined(
    address: str, configs: Sequence[Config], out: Path, gpu_share: float | None, listener: SweepListener
) -> Iterator[Cluster]:
    if ray.is_initialized():
        raise UserError("a sweep joins its cluster by itself; call ray.shutdown() first")
    try:
        _join(address, left_at_home(configs, out))
        cluster = Cluster(gpu_share)
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        listener(Notice(f"joined a Ray cluster of {len(nodes)} node{'s' * (len(nodes) > 1)}"))
        for cpus, gpus in {(needs["CPU"], needs["GPU"]) for needs in map(cluster.needs, configs)}:
            if not any(node.get("CPU", 0) >= cpus and node.get("GPU", 0) >= gpus for node in nodes):
                listener(Notice(f"no node has {cpus} CPUs and {gpus} GPUs; trials wait for one", is_warning=True))
        yield cluster
    except RayError as error:
        raise RunError(
            f"the Ray cluster failed: {error}\nThe same command goes on from the runs that came back"
        ) from error
    finally:
        ray.shutdown()


def _join(address: str, excludes: list[str]) -> None:
    here = Path.cwd()
    # An environment's compiled modules and assets are often what git ignores.
    os.environ.setdefault("RAY_RUNTIME_ENV_IGNORE_GITIGNORE", "1")
    try:
        if address != "auto":  # Ray would try a wrong address for minutes
            host, _, port = address.rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
        with keeping_signal_handlers():
            runtime_env = {"working_dir": str(here), "excludes": excludes}
            ray.init(address, runtime_env=runtime_env, logging_level=logging.ERROR, log_to_driver=False)
    except RuntimeEnvSetupError as error:
        raise UserError(f"cannot send {here} to the cluster; list large files in .rayignore. {error}") from None
    except (OSError, RuntimeError) as error:
        raise UserError(f"--ray {address}: cannot join: {error}. Start a cluster with `ray start --head`") from error


def _bring_home(task: Any, job: Job) -> Ended:
    try:
        ended, parcel = ray.get(task)
    except TaskCancelledError:
        return Ended(job.number, "stopped")
    except RayError as error:
        return Ended(job.number, "failed", f"on the cluster: {str(error).strip().splitlines()[-1]}", str(error))
    if parcel:
        replace_run(Path(str(job.run)), parcel)
    assert isinstance(ended, Ended)
    return ended
