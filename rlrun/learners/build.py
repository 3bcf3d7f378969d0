"""Chooses the learner, with its loss and the way that batches reach it."""

from collections.abc import Callable
from functools import partial

import torch
from msgspec.structs import replace

from rlrun.config.schema import Config
from rlrun.errors import ConfigError
from rlrun.learners.cuda_graph import Graphed
from rlrun.learners.devices import choose_device, keep_freed_memory, plan_device, runs_that_fit
from rlrun.learners.fused import support
from rlrun.learners.fused.build import fused_learner
from rlrun.learners.fused.guard import installation_fault
from rlrun.learners.fused.products import has_bfloat16
from rlrun.learners.learner import Learner
from rlrun.learners.loaders import loader_for
from rlrun.learners.loss import LossTerm, ReturnLoss, TDLoss
from rlrun.learners.sequence_loss import SequenceLoss
from rlrun.learners.torch_learner import TorchLearner, TorchRolloutLearner
from rlrun.learners.users_modules import refuse_batch_norm
from rlrun.networks.build import build_network
from rlrun.networks.network import Network
from rlrun.records import Listener, Notice, eagerly
from rlrun.replay.buffer import Replay
from rlrun.replay.rollouts import RolloutTransitions
from rlrun.seeds import derive_key
from rlrun.spaces.task import TaskSpec
from rlrun.system.processes import usable_cores

# Further terms for the loss. An entry gives its term for a config, or None where it does not apply.
LOSS_TERMS: dict[str, Callable[[Config], LossTerm | None]] = {}


def build_learner(
    config: Config,
    task: TaskSpec,
    replay: Replay,
    listener: Listener,
    adds_terms: bool = True,
    earlier_device: str | None = None,
) -> Learner:
    """Takes the fused learner on a CPU, where it supports all of the agent, and else the torch learner.

    Without `adds_terms`, it leaves out `LOSS_TERMS`, as a fit for an estimate must.
    `earlier_device` is the kind of device that a resumed run has used so far.
    """
    config = replace(config, algorithm=replace(config.algorithm, weight_decay=config.weight_decay))
    network = build_network(config.network, task, derive_key(config.seed, "network"))
    device = choose_device(config, network, listener, earlier_device)
    network.to(device)
    terms = {name: term for name, make in LOSS_TERMS.items() if adds_terms and (term := make(config))}
    obstacle = support.unsupported(config, task) or next((f"the loss term {name}" for name in terms), None)
    if config.backend == "fused" and obstacle:
        raise ConfigError("backend", f"the fused learner does not take {obstacle}; use `auto` or `torch`")
    if device.type == "cpu" and config.backend != "torch" and not obstacle:
        if not (fault := installation_fault()):
            rounds = config.train.conv_dtype == "bfloat16" and has_bfloat16()
            if config.train.conv_dtype == "bfloat16" and not rounds:
                listener(Notice("this processor lacks AVX-512's bfloat16, so the fused learner computes in float32"))
            torch.set_num_threads(1)  # Its idle threads spin, and would take the cores of the learner's own.
            return fused_learner(network, config.algorithm, replay, min(config.threads, usable_cores()), rounds)
        if config.backend == "fused":
            raise ConfigError("backend", f"the fused learner cannot run here: {fault}; use `auto` or `torch`")
        listener(Notice(f"the slower torch learner runs, because the fused one cannot: {fault}", is_warning=True))
    keep_freed_memory()
    for encoder in (encoder for member in network.q_networks for encoder in member.torso.encoders):
        encoder.dtype = getattr(torch, config.train.conv_dtype)
    if replay.sequences:
        refuse_batch_norm(network)
    loader = loader_for(config, replay, network)
    capture = partial(Graphed, device=device, listener=listener) if loader.can_be_captured else eagerly
    if isinstance(replay, RolloutTransitions):
        returns = ReturnLoss(config.algorithm, terms)
        return TorchRolloutLearner(network, config.algorithm, returns, loader, capture, replay)
    loss = SequenceLoss(config.algorithm, terms) if replay.sequences else TDLoss(config.algorithm, terms)
    return TorchLearner(network, config.algorithm, loss, loader, capture)


def runs_on_card(config: Config, network: Network, replay: Replay, listener: Listener, most: int) -> int | None:
    """Says how many such runs, up to `most`, can share their card. Gives None if they take the CPU."""
    device, notice = plan_device(config, network)
    if notice:
        listener(notice)
    if device == "cpu":
        return None
    stays_on_host = config.replay.device == "cpu" or replay.has_lists or replay.goals
    return runs_that_fit(device, network, 0 if stays_on_host else replay.ring.obs.nbytes, most)
