import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.vector.utils import batch_space
from torch.utils._pytree import tree_leaves, tree_structure

import rlrun
from rlrun import ConfigError, RunError, UserError
from rlrun.policy.weights import load_weights, policy_of, save_weights
from rlrun.system.generators import generator_states
from tests.agents import advance, small_agent
from tests.games import SPACES
from tests.networks.torsos import Spy, torso
from tests.offline.logs import CHAIN, offline_config, save_log
from tests.support import CARTPOLE, LAKE, ROOT, game, small_config, weights_of
from tests.teams.games import NEVER, script, team

DROPPING, SHORT = torso("Anything", dropout=0.3), {"train__steps": 200, "eval__episodes": 0}
QUANTILES = {"type": "quantile", "quantiles": 3}


def test_the_example_of_the_docs_learns(monkeypatch):
    code, config = re.findall(r"```\w+\n(.*?)```", (ROOT / "docs/networks.md").read_text("utf-8"), re.S)
    Path("mynets.py").write_text(code)
    Path("config.yaml").write_text(config)
    monkeypatch.delitem(sys.modules, "mynets", raising=False)
    lamps = {"id": None, "factory": "tests.habits:Lamps"}
    algorithm = {"gamma": 0, "n_step": 1, "learning_starts": 100}
    rlrun.train("config.yaml", {"env": lamps, "algorithm": algorithm, "train.steps": 500, "device": "cpu"}, out="run")
    assert rlrun.evaluate("run").mean_return == 10
    assert rlrun.load("run", trust_code=True).q_values([0, 1]) == pytest.approx([0, 1], abs=0.1)


@pytest.mark.parametrize("stack", [1, 2])
@pytest.mark.parametrize("name", [name for name in SPACES if name != "text"])
def test_it_gets_the_space_and_its_own_values(name, stack):
    space, network = SPACES[name], {"torso": torso("Spy"), "frame_stack": stack, "last_action": stack > 1}
    policy = policy_of(small_agent(game("AnySpace", observation=name), network=network).learner.network)
    assert Spy.spaces[-1] == (space if stack == 1 else batch_space(space, stack))
    space.seed(0)
    seen = [space.sample(), space.sample()]
    for obs in seen:
        policy.act(obs)
    batch = Spy.calls[-1][0]
    assert tree_structure(batch) == tree_structure(seen[0])
    for found, *given in zip(tree_leaves(batch), *map(tree_leaves, seen), strict=True):
        assert found.dtype == torch.float32
        assert np.array_equal(found[0], np.float32(given if stack > 1 else given[1]))


def test_a_team_shares_the_space_and_a_blank_frame_holds_the_first_choice():
    small_agent(team("Eyes", "gymnasium-team"), network__torso=torso("Spy"))
    assert Spy.spaces[-1]["level"].low.tolist() == [-9]
    agent = small_agent(game("AnySpace"), network={"torso": torso("Spy"), "frame_stack": 2})
    policy_of(agent.learner.network).act(7)
    assert Spy.calls[-1][0].tolist() == [[2, 7]]


@pytest.mark.parametrize("standardize", [None, True])
def test_inputs_are_standardized_only_on_request(standardize):
    config = small_config(network={"torso": torso("Spy"), "standardize": standardize}, **SHORT)
    config["network"] = {key: value for key, value in config["network"].items() if value is not None}
    rlrun.load(rlrun.train(config).run, trust_code=True).act(np.float32([0, 0, 0.25, 0]))
    assert (Spy.calls[-1][0].tolist() == [[0, 0, 0.25, 0]]) == (not standardize)


def test_only_the_pass_that_is_learned_from_is_in_training_mode():
    agent = advance(small_agent(network__torso=torso("Spy"), algorithm={"double": True, "epsilon": 0}), 50)
    Spy.calls.clear()
    agent.learner.learn(1, 1e-3)
    advance(agent, 1)
    agent.learner.network.predict(torch.zeros(1, 4))
    assert [training for _, training in Spy.calls] == [True, False, False, False, False]


@pytest.mark.parametrize("tau", [1.0, 0.25])
def test_buffers_follow_into_the_target_and_frozen_weights_stay(tau):
    settings = {"target_sync_updates": 2, "target_tau": tau, "weight_decay": 0.5}
    learner = advance(small_agent(network__torso=DROPPING, algorithm=settings), 50).learner
    online, target, before = learner.network.torso.module, learner.target_network.torso.module, learner.network.arrays()
    learner.learn(1, 1e-2)
    assert online.rest[0].running_mean.all() and not target.rest[0].running_mean.any()
    learner.learn(1, 1e-2)
    torch.testing.assert_close(target.rest[0].running_mean, tau * online.rest[0].running_mean)
    assert (target.rest[0].num_batches_tracked, target.limit) == (2, torch.inf)
    changed = {name for name, array in learner.network.arrays().items() if not np.array_equal(array, before[name])}
    assert before.keys() - changed >= {"torso.module.frozen.weight", "torso.module.frozen.bias"}
    assert changed >= {"torso.module.gain", "torso.module.first.a/b.weight", "torso.module.rest.4.weight"}


def test_each_update_drops_other_units():
    learner, masks = advance(small_agent(network__torso=DROPPING), 50).learner, []
    learner.network.torso.module.rest[3].register_forward_hook(lambda _, __, out: masks.append(out == 0))
    learner.learn(2, 1e-3)
    first, second = (mask for mask in masks if mask.any())
    assert not torch.equal(first, second)


def test_the_actors_buffers_are_one_round_behind():
    agent = advance(small_agent(network__torso=torso("Anything"), train__overlap=True), 140, learns=True)
    counts = [own.network.torso.module.rest[0].num_batches_tracked for own in (agent.background, agent.learner)]
    agent.background.close()
    assert counts == [9, 10]


RESUMED = {
    "rainbow": (CARTPOLE, {"torso": DROPPING, "head": QUANTILES, "noisy": True, "dueling": True, "frame_stack": 2}),
    "overlap": (CARTPOLE, {"torso": torso("Anything")}),
    "branching": ({"factory": "tests.habits:Stock"}, {"torso": DROPPING, "branching": True}),
    "embedding": (LAKE, {"torso": "tests.networks.torsos:Embedded", "hidden": []}),
    "qmix": (team("Eyes", "gymnasium-team"), {"torso": DROPPING, "mixer": "qmix", "last_action": True}),
    "separate": (
        script("pettingzoo", dies=[3, NEVER], widths=[1, 3], counts=[4, 2]),
        {"torso": DROPPING, "share": False, "mixer": "vdn"},
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", [*RESUMED, "offline"])
def test_a_seed_repeats_and_a_resume_is_exact(case):
    if case == "offline":
        save_log(CHAIN)
        config, total = offline_config(network__torso=DROPPING, algorithm__cql=0.1), 30
    else:
        (env, network), total = RESUMED[case], 220
        config = small_config(env, network=network, algorithm__target_tau=0.5, train__overlap=case == "overlap")
    states = generator_states()
    rlrun.train(config, {"train.steps": total}, out="whole")
    assert generator_states() == states
    torch.rand(1), np.random.random()
    rlrun.train(config, {"train.steps": total - 23}, out="pieces")
    assert rlrun.resume("pieces", {"train.steps": total}).exact_resume
    assert weights_of("whole") == weights_of("pieces")


def test_another_seed_and_another_agent_start_from_other_weights():
    def gains(seed):
        agent = small_agent(team("Eyes", "gymnasium-team"), seed=seed, network={"torso": DROPPING, "share": False})
        return [own.module.gain.item() for own in agent.learner.network.users_torsos]

    assert len({*gains(0), *gains(0), *gains(1)}) == 4


@pytest.mark.parametrize(
    ("fault", "words"),
    {
        "axes": r"shape \[5, 1, 4\] for a batch of 5, and must return \[5, features\]",
        "squeezed": r"shape \[4\] for a batch of 1, and must return \[1, 4\]",
        "pair": "returned a tuple",
        "raises": "forward raised ZeroDivisionError",
        "in place": "backward pass raised RuntimeError",
        "double": "`extra.weight` in torch.float64",
        "lazy": "never uses its lazy layer's `extra.weight`",
        "sparse": "`extra.weight` a sparse gradient",
        "list": "nn.ModuleList",
        "loose tensor": "register_buffer",
        "always drops": "random numbers in evaluation mode",
        "always counts": "changes `mean` in evaluation mode",
        "new buffer": "replaces `mean`",
        "unsaved buffer": "`mean`, which is not saved",
        "numpy": "NumPy",
        "counter": "keep counters in buffers",
        "no statistics": "depend on the rest of its batch",
    }.items(),
)
def test_a_faulty_torso_is_refused_by_name(fault, words):
    with pytest.raises(rlrun.RlrunError, match=f"torsos:Faulty.*{words}"):
        rlrun.train(small_config(network__torso=torso("Faulty", fault=fault)), out="run")
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ({"train.overlap": True}, "train.overlap: .* dropout"),
        ({"backend": "fused"}, "does not take network.torso"),
        ({"network.channels": "first"}, "network.channels: .* your torso"),
        ({"network.categorical": True}, "network.categorical: .* your torso"),
        ({"network.torso": "impale"}, "auto, impala or module:name"),
        ({"network.torso.kwargs.depth": 1}, "do not fit Anything"),
        ({"network.torso": "builtins:repr"}, "gave a str"),
    ],
)
def test_settings_that_cannot_apply(overrides, words):
    with pytest.raises(ConfigError, match=words):
        rlrun.train(small_config(network__torso=DROPPING), overrides)


def test_an_error_under_way_names_the_torso():
    with pytest.raises(RunError, match="Faulty's forward raised ZeroDivisionError"):
        rlrun.train(small_config(network__torso=torso("Faulty", fault="raises later")))


def test_no_name_in_a_weights_file_is_imported_without_consent():
    config = small_config(network__torso=DROPPING, **SHORT)
    rlrun.train(config, out="run")
    Path("planted.py").write_text("open('imported', 'w').close()\nfrom tests.networks.torsos import Anything")
    saved = load_weights(path := Path("run/best.safetensors"))
    saved["network"]["torso"]["type"] = "planted:Anything"
    save_weights(path, saved)
    for attempt in (
        lambda: rlrun.load("run"),
        lambda: rlrun.evaluate("run"),
        lambda: rlrun.collect("run", out="logs"),
        lambda: rlrun.export("run", out="policy.onnx"),
        lambda: rlrun.export(path, out="policy.onnx"),
        lambda: rlrun.export(path, out="Policy.cs", trust_code=True),
        lambda: rlrun.train(config, {"train.init_from": "run"}),
    ):
        with pytest.raises(UserError, match="planted:Anything"):
            attempt()
    with pytest.raises(UserError, match="trust_code=True"):
        rlrun.load(path)
    assert not Path("imported").exists()
    assert rlrun.load(path, trust_code=True).act(np.zeros(4)) in (0, 1) and Path("imported").exists()


def test_a_new_run_starts_from_the_weights_and_their_buffers():
    config = small_config(network__torso=DROPPING, **SHORT)
    rlrun.train(config, out="first")
    rlrun.train(config, {"train.init_from": "first", "train.steps": 5, "seed": 1}, out="second")
    assert weights_of("second") == weights_of("first")


def test_a_torso_whose_layers_have_changed_is_named(monkeypatch):
    rlrun.train(small_config(network__torso=torso("Anything"), **SHORT), out="run")
    monkeypatch.setattr("tests.networks.torsos.Anything", Spy)
    with pytest.raises(ConfigError, match="Anything has other layers than the saved weights"):
        rlrun.load("run", trust_code=True)


@pytest.mark.slow
def test_export_names_a_torso_that_cannot_be_traced():
    rlrun.train(small_config(network__torso=torso("Faulty", fault="branches"), **SHORT), out="run")
    with pytest.raises(RunError, match="torsos:Faulty as ONNX"):
        rlrun.export("run", out="policy.onnx")
    assert not Path("policy.onnx").exists()
