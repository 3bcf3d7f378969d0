"""What the CUDA path needs, shown on the CPU and on the meta device."""

from copy import deepcopy

import pytest
import torch
from msgspec.structs import replace
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from rlrun.learners.learner import FLUSH_EVERY
from rlrun.learners.loaders import StaticBatchLoader
from rlrun.learners.torch_learner import TorchLearner
from tests.agents import advance, small_agent
from tests.networks.torsos import torso
from tests.support import CARTPOLE, game

CPU = torch.device("cpu")
USUAL = {"network__dueling": True, "network__layer_norm": True, "algorithm__n_step": 3, "algorithm__target_tau": 0.5}
RAINBOW = USUAL | {
    "network__head": {"type": "quantile", "quantiles": 4},
    "network__noisy": True,
    "network__frame_stack": 2,
    "algorithm__munchausen": True,
    "algorithm__weight_decay": 0.1,
}
MEMORY = {
    "network__memory": "gru",
    "algorithm__sequence_length": 4,
    "algorithm__burn_in": 1,
    "algorithm__batch_size": 4,
}
TAXI = {"id": "Taxi-v4", "max_episode_steps": 7}
AGENTS = {
    "lanes": ({**CARTPOLE, "num_envs": 3}, USUAL),
    "native": ({**CARTPOLE, "num_envs": 3, "stepping": "native"}, USUAL),
    "masks": (TAXI, USUAL),
    "rainbow masks": (TAXI, RAINBOW),
    "impala": (game("AnySpace", observation="frames"), {"network__torso": "impala"}),
    "rainbow frames": (game("AnySpace", observation="mixed_frames"), RAINBOW),
    "own torso": (game("AnySpace", observation="mixed_frames"), USUAL | {"network__torso": torso("Anything")}),
    "memory": (TAXI, MEMORY | {"algorithm__n_step": None}),
    "rainbow memory": (game("AnySpace", observation="mixed_frames"), RAINBOW | MEMORY),
    "team memory": ({"factory": "examples.dragon:Dragon", "api": "mappo"}, MEMORY | {"network__mixer": "qmix"}),
}
QUICK = ("lanes", "rainbow masks", "team memory")
# Each kind with the replay on the device, and on the host one for each form of batch.
CASES = [
    pytest.param(kind, replay_on_device, marks=[] if kind in QUICK and replay_on_device else pytest.mark.slow)
    for replay_on_device, kinds in ((True, AGENTS), (False, ("masks", "rainbow frames", "team memory")))
    for kind in kinds
]


def agent_for(kind, **overrides):
    env, settings = AGENTS[kind]
    return small_agent(env, **{"backend": "torch"} | settings | overrides)


def static_twin(agent, device, replay_on_device, *capture):
    network = deepcopy(agent.learner.network).to(device)
    loader = StaticBatchLoader(agent.source.replay, device, replay_on_device, network.noise_width)
    return TorchLearner(network, agent.config.algorithm, agent.learner.loss, loader, *capture)


@pytest.mark.parametrize(("kind", "replay_on_device"), CASES)
def test_static_buffers_give_the_weights_of_the_plain_path(kind, replay_on_device):
    agent = agent_for(kind, replay__capacity=90)
    static = static_twin(agent, CPU, replay_on_device)
    for cycle, steps in enumerate([3, 1, 20, 3, 80, 3, 100, 1, 3]):  # The ring wraps, and is once replaced whole.
        advance(agent, steps)
        for learner in (agent.learner, static):
            learner.learn(2, 1e-2 / (cycle + 1))
    assert torch.equal(static.weights, agent.learner.weights)
    assert torch.equal(static.target_weights, agent.learner.target_weights)


def test_late_priorities_are_those_of_the_update_before():
    prompt, other = (advance(agent_for("masks", replay__prioritized=True), 50) for _ in range(2))
    loader = StaticBatchLoader(other.source.replay, CPU, True, writes_back_late=True)
    late = TorchLearner(deepcopy(other.learner.network), other.config.algorithm, other.learner.loss, loader)
    tree, untouched = other.source.replay.ring.priorities, other.source.replay.ring.priorities.tolist()
    for learner in (prompt.learner, late):
        learner.learn(1, 1e-2)
    assert tree.tolist() == untouched != prompt.source.replay.ring.priorities.tolist()
    late.learn(1, 1e-2)
    assert tree.tolist() == prompt.source.replay.ring.priorities.tolist()


@pytest.mark.parametrize("steps_between", [0, 1, 4, 30])
@pytest.mark.parametrize("stack", [1, 3])
def test_a_late_priority_never_reaches_a_slot_that_was_reused(steps_between, stack):
    """The observation counts the steps, so it tells a slot's transition from any later one."""
    env = game("Counter", lengths=[1000]) | {"num_envs": 2}
    replay_settings = {"prioritized": True, "capacity": 24}
    agent = advance(small_agent(env, replay=replay_settings, network__frame_stack=stack, algorithm__batch_size=99), 17)
    replay = agent.source.replay
    batch, written = replay.sample(0), replay.ring.written.copy()
    advance(agent, steps_between)
    is_same = replay.ring.obs[batch.slot, 0, 0] == batch.obs[:, 0, -1]
    can_be_sampled = replay.ring.priorities[32 + batch.slot] > 0
    assert replay.still_holds(batch.slot, written).tolist() == (is_same & can_be_sampled).tolist()


def test_errors_return_to_the_tree_through_static_buffers():
    plain, other = (advance(agent_for("rainbow masks", replay__prioritized=True), 50) for _ in range(2))
    static = static_twin(other, CPU, True)
    for learner in (plain.learner, static):
        learner.learn(10, 1e-2, 0.5)
    assert torch.equal(static.weights, plain.learner.weights)
    assert other.source.replay.ring.priorities.tolist() == plain.source.replay.ring.priorities.tolist()


@pytest.mark.parametrize(("kind", "replay_on_device"), CASES)
def test_the_update_reads_no_value_back_and_has_static_shapes(kind, replay_on_device, monkeypatch):
    """Tensors on the meta device have no data, so either would raise."""
    adam = torch._fused_adam_

    def adam_on_meta(*tensors, lr, **settings):
        # Torch has a meta kernel only for a rate that is a number. On CUDA it reads the tensor on the device.
        assert lr.is_meta == tensors[0][0].is_meta
        adam(*tensors, lr=0.0 if lr.is_meta else lr, **settings)

    monkeypatch.setattr(torch, "_fused_adam_", adam_on_meta)
    prioritized = advance(agent_for(kind, replay__prioritized=True), 10)
    static_twin(prioritized, torch.device("meta"), replay_on_device).differentiate()
    learner = static_twin(advance(agent_for(kind), 10), torch.device("meta"), replay_on_device)
    learner.algorithm = replace(learner.algorithm, target_sync_updates=FLUSH_EVERY)
    learner.updates = FLUSH_EVERY - 1  # The next update syncs and flushes.
    learner.learn(1, 1e-3)
    assert learner.updates == FLUSH_EVERY and learner.weights.is_meta


@pytest.mark.parametrize("kind", ["masks", "rainbow masks", "memory"])
def test_one_recorded_update_serves_every_later_batch_and_rate(kind):
    """A trace, like a CUDA graph, keeps the operations and the buffers and forgets the Python."""

    class Recorder(TorchDispatchMode):
        def __init__(self, recorded):
            super().__init__()
            self.recorded = recorded

        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            result = operation(*args, **kwargs or {})
            self.recorded.append((operation, args, kwargs or {}, result))
            return result

    def capture(work, *_):
        recorded = []

        def run():
            if not recorded:
                with Recorder(recorded):
                    return work()
            fresh = {}
            with torch.no_grad():
                for operation, *arguments, old in recorded:
                    args, kwargs = tree_map(lambda leaf: fresh.get(key(leaf), leaf), arguments)
                    fresh.update(zip(map(key, tree_leaves(old)), tree_leaves(operation(*args, **kwargs)), strict=True))
            return None

        return run

    def key(leaf):
        return (leaf.data_ptr(), leaf.shape, leaf.stride()) if isinstance(leaf, torch.Tensor) else object()

    agent = agent_for(kind)
    replayed = static_twin(agent, CPU, True, capture)
    for cycle in range(5):
        advance(agent, 5)
        for learner in (agent.learner, replayed):
            learner.learn(2, 1e-2 / (cycle + 1))
    assert torch.equal(replayed.weights, agent.learner.weights)


def test_adam_steps_as_torchs_optimizer_does():
    """The learner calls a private operation, so this notices if a later torch changes it."""
    learner = advance(small_agent(backend="torch", algorithm__grad_clip=None, algorithm__weight_decay=0), 50).learner
    weights = learner.weights.clone()
    optimizer = torch.optim.Adam([weights], lr=1e-2, eps=learner.algorithm.adam_eps)
    for _ in range(5):
        learner.learn(1, 1e-2)
        weights.grad = learner.gradient.clone()
        optimizer.step()
    torch.testing.assert_close(learner.weights, weights, atol=1e-6, rtol=0)
