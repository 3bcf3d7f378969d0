"""The executor that runs jobs as tasks on a Ray cluster that the user started. It needs no shared file system."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError, TaskCancelledError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rlrun.config.resolve import resolve
from rlrun.config.schema import Config
from rlrun.errors import RunError, UserError
from rlrun.experiments.events import SweepListener
from rlrun.experiments.executors.jobs import POLL_SECONDS, Job, JobEnded, Message
from rlrun.experiments.executors.ray_node import Mailbox, run_trial
from rlrun.experiments.executors.resources import resources_for
from rlrun.experiments.executors.transfer import inputs_of, pack_input, pack_run, replace_run, upload_excludes
from rlrun.experiments.pruning import Cutoffs
from rlrun.records import Notice
from rlrun.system.cluster import join

RETRIES = 3


class RayExecutor:
    """Sends each job with its input files and its run folder to a node, and fetches the folder back."""

    def __init__(self, gpu_share: float | None) -> None:
        self._gpu_share = gpu_share
        self._has_gpus = bool(ray.cluster_resources().get("GPU"))
        # The mailbox lives on the sweep's own node, whose loss would end the sweep anyway.
        own_node = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        self._mailbox = ray.remote(Mailbox).options(num_cpus=0, scheduling_strategy=own_node).remote()
        self._task = ray.remote(run_trial)
        self._running: dict[Any, Job] = {}
        self._input_files: dict[str, Any] = {}

    def resources(self, config: Config) -> dict[str, float]:
        return resources_for(config, self._has_gpus, self._gpu_share)

    def fitting(self, config: Config) -> int:
        """Says how many such trials the cluster can run at once."""
        offered = ray.cluster_resources()
        return max(1, int(min(offered.get(name, 0) / need for name, need in self.resources(config).items() if need)))

    def submit(self, job: Job) -> None:
        config = resolve(job.source)
        inputs = inputs_of(config)
        needs = self.resources(config)
        for pattern in set(inputs.values()) - self._input_files.keys():
            self._input_files[pattern] = ray.put(pack_input(pattern))
        input_files = [self._input_files[pattern] for pattern in inputs.values()]
        task = self._task.options(num_cpus=needs["CPU"], num_gpus=needs["GPU"], max_retries=RETRIES)
        run_files = pack_run(Path(str(job.run)))
        self._running[task.remote(job, version("rlrun"), inputs, self._mailbox, run_files, *input_files)] = job

    def poll(self) -> Iterator[Message]:
        ready, _ = ray.wait(list(self._running), timeout=POLL_SECONDS)
        yield from ray.get(self._mailbox.collect.remote())
        for task in ready:
            job = self._running.pop(task)
            yield job.number, _fetch_result(task, job)

    def set_cutoffs(self, cutoffs: Cutoffs) -> None:
        self._mailbox.set_cutoffs.remote(cutoffs)

    def stop(self) -> None:
        begun = ray.get(self._mailbox.stop.remote({job.run for job in self._running.values()}))
        for task, job in self._running.items():
            if job.run not in begun:
                ray.cancel(task)


@contextmanager
def joining_cluster(
    address: str, configs: Sequence[Config], out: Path, gpu_share: float | None, listener: SweepListener
) -> Iterator[RayExecutor]:
    if ray.is_initialized():
        raise UserError("rlrun joins its cluster by itself; call ray.shutdown() first")
    try:
        join(address, "--ray", upload_excludes(configs, out))
        cluster = RayExecutor(gpu_share)
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        listener(Notice(f"joined a Ray cluster of {len(nodes)} node{'s' * (len(nodes) > 1)}"))
        for cpus, gpus in {(needs["CPU"], needs["GPU"]) for needs in map(cluster.resources, configs)}:
            if not any(node.get("CPU", 0) >= cpus and node.get("GPU", 0) >= gpus for node in nodes):
                listener(Notice(f"no node has {cpus} CPUs and {gpus} GPUs; trials wait for one", is_warning=True))
        yield cluster
    except RayError as error:
        raise RunError(
            f"the Ray cluster failed: {error}\nThe same command goes on from the runs that came back"
        ) from error
    finally:
        ray.shutdown()


def _fetch_result(task: Any, job: Job) -> JobEnded:
    try:
        ended, run_files = ray.get(task)
    except TaskCancelledError:
        return JobEnded("stopped")
    except RayError as error:
        return JobEnded("failed", RunError(f"on the cluster: {str(error).strip().splitlines()[-1]}"), str(error))
    if run_files:
        replace_run(Path(str(job.run)), run_files)
    assert isinstance(ended, JobEnded)
    return ended
