"""These run on a real CUDA device if there is one, and else on the stand-in."""

from functools import partial

import numpy as np
import pytest
import torch

import rlrun
from examples.ledger import game as ledger
from rlrun.acting.selector import torch_selector
from rlrun.config.settings import shipped_configs
from rlrun.learners.cuda_graph import WARM_UP_CALLS, Graphed
from tests.agents import advance, greedy_actions, small_agent
from tests.learners.test_device_path import CASES, CPU, agent_for, static_twin
from tests.networks.torsos import torso
from tests.support import game, small_config, weights_of

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("error:.*runs eagerly")]


@pytest.mark.parametrize(("kind", "replay_on_device"), CASES)
def test_the_graph_agrees_with_eager_and_with_the_cpu(kind, replay_on_device, monkeypatch, on_stand_in):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    replay_device = "auto" if replay_on_device else "cpu"
    agent = agent_for(kind, device="cuda", replay__device=replay_device, algorithm__adam_eps=1e-4)
    graphed, eager, on_cpu = (
        agent.learner,
        static_twin(agent, agent.learner.network.device, False),
        static_twin(agent, CPU, False),
    )
    for cycle in range(3 if on_stand_in else 10):
        advance(agent, 10)
        for learner in (graphed, eager, on_cpu):
            learner.learn(2, 1e-3 / (cycle + 1))
    assert graphed.differentiate.is_captured and graphed.optimize.is_captured
    torch.testing.assert_close(graphed.weights, eager.weights, atol=1e-5, rtol=0)
    torch.testing.assert_close(graphed.weights.cpu(), on_cpu.weights, atol=1e-4, rtol=0)


def test_captured_acting_follows_the_observations_and_the_weights():
    agent = small_agent({"id": "Taxi-v4", "num_envs": 32}, device="cuda")
    captured, eager = agent.source.actor.select_actions, partial(torch_selector, agent.learner.network)
    for _ in range(10):
        advance(agent, 2).learner.learn(3, 0.05)
        assert greedy_actions(lambda _: captured, agent) == greedy_actions(eager, agent)


def test_work_that_waits_for_the_device_falls_back():
    total, notices = torch.zeros(1, device="cuda"), []
    graphed = partial(Graphed, device=total.device, listener=notices.append)
    work = graphed(lambda: total.fill_(total.item() + 1), "counting", {}, {"total": total})
    for _ in range(6):
        work()
    assert (total.item(), work.is_captured, len(notices)) == (6, False, 1)


def test_captured_dropout_follows_the_updates_number():
    agent = advance(small_agent(device="cuda", network__torso=torso("Anything", dropout=0.5)), 50)
    graphed, eager = agent.learner, static_twin(agent, agent.learner.network.device, False)
    for learner in (graphed, eager):
        learner.learn(12, 1e-4)
    assert graphed.differentiate.is_captured and graphed.network.torso.module.rest[0].num_batches_tracked == 12
    torch.testing.assert_close(graphed.gradient, eager.gradient, atol=1e-3, rtol=0)


def test_a_torso_that_waits_for_the_device_trains_without_a_graph():
    events, config = [], small_config(device="cuda", network__torso=torso("Faulty", fault="branches"))
    config["train"]["steps"] = 140
    assert rlrun.train(config, listener=events.append).updates == 10
    assert any("runs eagerly" in getattr(event, "text", "") for event in events)
    assert torch.rand(1, device="cuda") < 1


def shortened(name):
    """The stand-in is slow, so it makes a few updates of small batches."""
    if name == "offline":
        return {"train.steps": 6, "eval.extra_share": 0}
    algorithm = {"learning_starts": 100, "train_freq": 8, "gradient_steps": 1, "batch_size": 4}
    short = {"train.steps": 160, "env.num_envs": 2, "replay.capacity": 2000}
    if name == "snake":
        algorithm = {"epochs": 1, "batch_size": 16}
        del short["replay.capacity"]
    if name != "stock":  # Its callback needs the `info` of a whole episode.
        short["eval.max_episode_steps"] = 10
    return short | {"algorithm": algorithm}


# The stand-in leaves out each config whose update has the same operations as another's.
ALIKE = """acrobot boxing breakout cartpole-compiled cartpole-lanes connect-four count-recall frozenlake
frozenlake-classic frozenlake-slippery lbf-qmix lunarlander minatar-pqn mountaincar orchard pong repeat-first
repeat-previous"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [one for one in shipped_configs() if torch.cuda.is_available() or one not in ALIKE.split()]
)
def test_each_shipped_config_trains(name, on_stand_in):
    settings = {"device": "cuda", "train.steps": 2000, "eval.episodes": 1, "eval.max_episode_steps": 200}
    if name == "offline":
        ledger.export("Data", 20, 0)
        settings["eval.scorer"] = "examples.ledger.score:choosing"
    elif name in ("snake", "minatar-pqn"):
        settings["env.num_envs"] = 8
    else:
        settings["algorithm.learning_starts"] = 999
    result = rlrun.train(name, settings | (shortened(name) if on_stand_in else {}))
    assert (result.device, result.backend, result.exact_resume) == ("cuda", "torch", False)
    assert result.updates > WARM_UP_CALLS + 1
    network = rlrun.load(result.run, last=True, trust_code=True).network
    assert all(np.isfinite(array).all() for array in network.arrays().values())
    assert rlrun.evaluate(result.run, episodes=1).weights.endswith("best.safetensors")


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"train__overlap": True, "train__conv_dtype": "bfloat16"}], ids=str)
def test_frames_are_learned_with_late_priorities(settings):
    env, network = game("Blink", observation="frames"), {"frame_stack": 2}
    config = small_config(env, device="cuda", network=network, replay__prioritized=True, algorithm__lr=0.01, **settings)
    assert rlrun.evaluate(rlrun.train(config).run, episodes=20, last=True).mean_return == 1


@pytest.mark.parametrize(("first", "second"), [("cpu", "cuda"), ("cuda", "cpu")])
def test_a_checkpoint_moves_between_devices(first, second):
    rlrun.train(small_config(device=first, train__steps=140), out="run")
    before = weights_of("run")
    assert rlrun.resume("run", {"device": second}).device == second
    assert weights_of("run") == before
    result = rlrun.resume("run", {"train.steps": 180})
    assert (result.updates, result.exact_resume) == (20, False)
    assert weights_of("run") != before
