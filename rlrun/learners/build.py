"""Chooses the learner, with its loss and the way that batches reach it."""

from collections.abc import Callable
from functools import partial

import torch

from rlrun.config.schema import Config
from rlrun.errors import ConfigError
from rlrun.learners.cuda_graph import Graphed
from rlrun.learners.devices import choose_device, keep_freed_memory, plan_device, runs_that_fit
from rlrun.learners.fused import support
from rlrun.learners.fused.guard import installation_fault
from rlrun.learners.fused.learner import FusedLearner
from rlrun.learners.fused.lists import FusedListLearner
from rlrun.learners.learner import Learner
from rlrun.learners.loaders import BatchLoader, RaggedBatchLoader, StaticBatchLoader
from rlrun.learners.loss import LossTerm, TDLoss, cql_term
from rlrun.learners.sequence_loss import SequenceLoss
from rlrun.learners.torch_learner import TorchLearner
from rlrun.learners.users_modules import refuse_batch_norm
from rlrun.networks.build import build_network
from rlrun.networks.network import Network
from rlrun.records import Listener, Notice
from rlrun.replay.buffer import Replay
from rlrun.replay.dataset import DatasetReplay
from rlrun.replay.lists import ListReplay
from rlrun.seeds import derive_key
from rlrun.spaces.task import TaskSpec

# An entry gives its term for a config, or None where it does not apply.
LOSS_TERMS: dict[str, Callable[[Config], LossTerm | None]] = {
    "cql": lambda config: cql_term(weight) if (weight := config.algorithm.penalty_weight) else None
}


def build_learner(
    config: Config,
    task: TaskSpec,
    replay: Replay,
    listener: Listener,
    adds_terms: bool = True,
    earlier_device: str | None = None,
) -> Learner:
    """Takes the fused learner on a CPU, where it supports all of the agent, and else the torch learner.

    Without `adds_terms`, it leaves out the loss terms that were added to the table, as a fit for an estimate must.
    `earlier_device` is the kind of device that a resumed run has used so far.
    """
    network = build_network(config.network, task, derive_key(config.seed, "network"))
    device = choose_device(config, network, listener, earlier_device)
    network.to(device)
    terms = {
        name: term
        for name, make in LOSS_TERMS.items()
        if (adds_terms or name in support.LOSS_TERMS) and (term := make(config))
    }
    extra_terms = (f"the loss term {name}" for name in terms if name not in support.LOSS_TERMS)
    obstacle = support.unsupported(config, task) or next(extra_terms, None)
    if config.backend == "fused" and obstacle:
        raise ConfigError("backend", f"the fused learner does not take {obstacle}; use `auto` or `torch`")
    if device.type == "cpu" and config.backend != "torch" and not obstacle:
        if not (fault := installation_fault()):
            if isinstance(replay, ListReplay):
                return FusedListLearner(network, config.algorithm, replay)
            return FusedLearner(network, config.algorithm, replay)
        if config.backend == "fused":
            raise ConfigError("backend", f"the fused learner cannot run here: {fault}; use `auto` or `torch`")
        listener(Notice(f"the slower torch learner runs, because the fused one cannot: {fault}", is_warning=True))
    keep_freed_memory()
    for encoder in (encoder for member in network.q_networks for encoder in member.torso.encoders):
        encoder.dtype = getattr(torch, config.train.conv_dtype)
    if replay.sequences:
        refuse_batch_norm(network)
    loss = SequenceLoss(config.algorithm, terms) if replay.sequences else TDLoss(config.algorithm, terms)
    make_learner = partial(TorchLearner, network, config.algorithm, loss)
    if isinstance(replay, DatasetReplay | ListReplay):
        return make_learner(RaggedBatchLoader(replay, device))
    if device.type == "cpu":
        return make_learner(BatchLoader(replay, network.noise_width))
    loader = StaticBatchLoader(
        replay, device, config.replay.device == "auto", network.noise_width, writes_back_late=True
    )
    return make_learner(loader, partial(Graphed, device=device, listener=listener))


def runs_on_card(config: Config, network: Network, replay: Replay, listener: Listener, most: int) -> int | None:
    """Says how many such runs, up to `most`, can share their card. Gives None if they take the CPU."""
    device, notice = plan_device(config, network)
    if notice:
        listener(notice)
    if device == "cpu":
        return None
    stays_on_host = config.replay.device == "cpu" or isinstance(replay, DatasetReplay | ListReplay)
    return runs_that_fit(device, network, 0 if stays_on_host else replay.ring.obs.nbytes, most)
