"""The fused learner against the torch learner, and that against torch's own layers and optimizer."""

import gc
import tracemalloc
from copy import deepcopy

import numpy as np
import pytest
import torch

from rlrun.config.schema import HeadChoice
from rlrun.kernels.program import run
from rlrun.learners.fused.actions.lists import BLOCK
from rlrun.learners.fused.selector import fused_selector
from rlrun.learners.learner import FLUSH_EVERY
from rlrun.records import ActionRequest
from rlrun.training.builder import build_learner, selector_for
from tests.agents import advance, agent_of, greedy_actions, small_agent
from tests.learners.comparison import assert_agree, assert_all_agree, both_learners, in_pairs
from tests.networks.test_branching import dials
from tests.networks.test_codes import shows
from tests.offline.logs import cut, offline_config, save_log, step
from tests.support import CARTPOLE, game
from tests.teams.games import NEVER, script
from tests.turns.games import spiel

TASKS = {
    "vector": CARTPOLE,
    "index": {"id": "FrozenLake-v1"},
    "masked index": {"id": "Taxi-v4", "max_episode_steps": 20},
    "masked vector": game("Counter", lengths=[7], ending="truncated", mask=[1, 0, 1]),
}

REPLAYS = {
    "one step": {},
    "three steps": {"algorithm__n_step": 3},
    "prioritized": {"replay__prioritized": True},
    "stacked": {"network__frame_stack": 3, "algorithm__n_step": 2, "replay__prioritized": True},
}

FLAGS = (False, True)
HEADS = (HeadChoice(), HeadChoice("quantile", 5), HeadChoice("categorical", bins=13))
TARGETS = [{"double": False}, {"double": True}, {"munchausen": True, "munchausen_tau": 0.3}]
LAYERS = {"noisy": FLAGS, "dueling": FLAGS, "layer_norm": FLAGS}


def heads_and_targets(mixer="none", heads=HEADS):
    """A mixer takes single values."""
    return {"head": heads, "target": TARGETS} if mixer == "none" else {"target": TARGETS}


def for_each_pair(**choices):
    return pytest.mark.parametrize("case", in_pairs(**choices))


def agree_on(env, case, steps=100, **settings):
    """The case's `settings` are the agent's, and its other entries are options of the two learners."""
    options = {name: value for name, value in case.items() if name not in ("task", "settings")}
    assert_agree(advance(small_agent(env, **case.get("settings", {}) | settings), steps), **options)


@for_each_pair(
    task=TASKS,
    settings=[*REPLAYS.values(), REPLAYS["stacked"] | {"network__last_action": True}],
    hidden=[(), (16,), (19, 33, 7)],
    activation=("relu", "tanh", "silu"),
    standardize=FLAGS,
    **LAYERS,
    **heads_and_targets(),
    loss=("huber", "mse"),
    grad_clip=(None, 0.05),
    target_tau=(1.0, 0.3),
    weight_decay=(0.0, 0.1),
)
def test_the_learners_agree_on_each_pair_of_options(case):
    agree_on(TASKS[case["task"]], case, 150, env__num_envs=2, algorithm__batch_size=24)


@pytest.mark.parametrize(("activation", "values"), [("relu", [0, 1]), ("tanh", [-0.6, 0.6]), ("silu", [-1 / 3, 2 / 3])])
def test_an_activation_by_hand(activation, values):
    """At ±ln 2, tanh is ±3/5 and the sigmoid 2/3 or 1/3. ReLU and SiLU are given in units of ln 2."""
    network = small_agent(network={"hidden": [2], "activation": activation, "layer_norm": False}).learner.network
    (layer,), unit = network.torso.layers, 1 if activation == "tanh" else np.log(2)
    layer.bias.data.copy_(torch.tensor([0.5, 2]).log())
    assert network.torso(torch.zeros(1, 4))[0].tolist() == pytest.approx(np.multiply(values, unit), abs=1e-6)


TEAMS = {
    "dying": {"factory": "examples.dragon:Dragon", "api": "mappo", "team_reward": "mean", "num_envs": 2},
    "uneven and stateless": script(
        "pettingzoo", joins=[1, 0], dies=[4, NEVER], widths=[1, 3], counts=[4, 2], state=False
    ),
}


SHARING = [
    {"network__standardize": True},
    {"network__standardize": True, "network__last_action": True, **REPLAYS["stacked"]},
    {"network__standardize": True, "network__last_action": True, **REPLAYS["stacked"], "network__share": False},
]


@for_each_pair(task=TEAMS, settings=SHARING, noisy=FLAGS, dueling=FLAGS, **heads_and_targets())
def test_the_learners_agree_on_independent_teams(case):
    agree_on(TEAMS[case["task"]], case, network__mixer="none")


@for_each_pair(task=TEAMS, settings=SHARING, mixer=("vdn", "qmix"), noisy=FLAGS, dueling=FLAGS, target=TARGETS)
def test_the_learners_agree_on_mixers(case):
    agree_on(TEAMS[case["task"]], case | {"mixer_width": 5}, network__mixer=case["mixer"])


FORAGING = {"id": "lbforaging:Foraging-2s-8x8-2p-2f-coop-v3", "api": "gymnasium-team"}
REPEATING = {
    "stacked states": (TASKS["index"], REPLAYS["stacked"], True),
    "independent team": (FORAGING, {"network__mixer": "none"}, True),
    "qmix": (FORAGING, {"network__mixer": "qmix", "network__last_action": True}, True),
    "fractions": (CARTPOLE, {}, False),
}


@pytest.mark.slow
@pytest.mark.parametrize("task", REPEATING)
def test_the_learners_agree_where_equal_vectors_share_a_row(task, monkeypatch):
    (env, settings, is_whole), passes = REPEATING[task], []
    agent = advance(small_agent(env, algorithm__batch_size=64, **settings), 100)
    monkeypatch.setattr("rlrun.learners.fused.network.is_worth_searching", lambda run, *_: not passes.append(run))
    values = heads_and_targets(settings.get("network__mixer", "none"))
    assert_all_agree(agent, hidden=[(19, 7)], dueling=FLAGS, layer_norm=FLAGS, **values)
    assert {bool(run.rows < run.capacity) for run in passes} == {is_whole}


CODES = {
    "codes": game("AnySpace", observation="codes"),
    "team codes": game("AnyTeam", observation="codes") | {"api": "gymnasium-team"},
}
BRANCHES = {
    "branches": dials(sizes=[3, 7, 20, 11]),
    "team branches": game("AnyTeam", observation="box", action="huge") | {"api": "gymnasium-team"},
}
IMAGES = {
    "sparse": ({"id": "MinAtar/Breakout-v1"}, {}),
    "dense and stacked": (game("AnySpace", observation="frames"), REPLAYS["stacked"]),
    "channels first": (
        game("AnySpace", observation="frames"),
        {"network__channels": "first", "network__frame_stack": 2},
    ),
    "grey": (game("AnySpace", observation="grey_frames"), {"network__frame_stack": 2}),
}


@pytest.mark.slow
@for_each_pair(task=IMAGES, hidden=[(), (9,)], activation=("relu", "tanh", "silu"), **LAYERS, **heads_and_targets())
def test_the_learners_agree_on_small_images(case):
    env, settings = IMAGES[case["task"]]
    agree_on(env, case, **settings)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["vector", "masked vector", "guessed codes"])
@pytest.mark.parametrize("settings", [{}, {"algorithm__td_lambda": 0.5}, {"replay__prioritized": True}])
def test_the_learners_agree_on_outliers_and_far_worse_actions(task, settings):
    env, is_coded = TASKS.get(task) or shows((1, 3, (4,), "float32"), 9, halves=True), task not in TASKS
    agent = advance(small_agent(env, network__categorical=is_coded, **settings), 150)
    agent.source.replay.ring.obs[::19, :, -1], agent.source.replay.ring.obs[::23, :, 0] = 9999, -3e38
    agent.learner.network.close_gap.fill_(0.1)
    assert_all_agree(agent, hidden=[(19, 7)], standardize=(True, "auto"), layer_norm=[True], reward_scale=["auto"])


@pytest.mark.slow
@pytest.mark.parametrize("task", ["one agent", "shared", "separate"])
def test_the_learners_agree_on_category_codes(task):
    network = {"share": task != "separate", "frame_stack": 2, "last_action": True}
    agent = advance(small_agent(CODES["codes" if task == "one agent" else "team codes"], network=network), 100)
    assert agent.learner.network.task.observation.has_codes
    agent.source.replay.ring.obs[::3, :, :2] = -7, 99
    agent.source.replay.ring.obs[1::3, :, :2] = 1.5, 2.6
    assert_all_agree(agent, hidden=[(), (19, 7)], standardize=FLAGS, target=TARGETS[1:], **LAYERS)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["masked", "none", "qmix"])
def test_the_learners_agree_on_branches(task):
    env, mixer = (BRANCHES["branches"], "none") if task == "masked" else (BRANCHES["team branches"], task)
    agent = advance(small_agent(env, network__mixer=mixer, algorithm__n_step=2, replay__prioritized=True), 100)
    assert agent.learner.network.task.action.branched
    assert_all_agree(agent, noisy=FLAGS, dueling=FLAGS, **heads_and_targets(mixer, HEADS[:2]))


GRU = {"memory": "gru", "memory_size": 21}
SEQUENCES = {
    "lambda": {"algorithm": {"td_lambda": 0.7, "sequence_length": 3}},
    "memory": {"network": GRU, "algorithm": {"n_step": None, "sequence_length": 9, "batch_size": 5}},
    "burn-in": {
        "network": GRU | {"last_action": False},
        "algorithm": {"n_step": 2, "sequence_length": 2, "burn_in": 1, "batch_size": 7},
        "replay__prioritized": True,
    },
}
OTHERS = {name: (CODES | BRANCHES)[name] for name in ("codes", "branches")} | {"image": IMAGES["sparse"][0]}


def taken_by(agent, head):
    """Gives a scalar head in place of one that the agent's other settings exclude."""
    is_refused = {"quantile": agent.config.algorithm.td_lambda, "categorical": agent.config.network.branching is True}
    return HEADS[0] if is_refused.get(head.type) else head


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", [{"n_step": 2}, {"td_lambda": 0.7}])
def test_the_learners_agree_under_negamax(algorithm):
    agent = advance(small_agent(spiel("dots_and_boxes"), algorithm=algorithm), 100)
    for head, target in zip(HEADS, TARGETS, strict=True):
        assert_agree(agent, hidden=(19,), head=taken_by(agent, head), dueling=True, target=target)


def agree_on_sequences(env, case):
    agent = advance(small_agent(env, env__num_envs=2, **SEQUENCES[case["kind"]]), 100)
    options = {name: case[name] for name in ("layers", "noisy", "target")}
    assert_agree(agent, head=taken_by(agent, case["head"]), standardize=True, **options)


DEPTHS = [{"hidden": (19,), "dueling": True, "layer_norm": True}, {"hidden": (9, 7), "activation": "tanh"}]


@for_each_pair(task=TASKS, kind=SEQUENCES, layers=DEPTHS, noisy=FLAGS, **heads_and_targets())
def test_the_learners_agree_on_sequences(case):
    agree_on_sequences(TASKS[case["task"]], case)


@pytest.mark.slow
@for_each_pair(task=OTHERS, kind=SEQUENCES, layers=DEPTHS, noisy=FLAGS, **heads_and_targets())
def test_the_learners_agree_on_sequences_of_codes_branches_and_images(case):
    agree_on_sequences(OTHERS[case["task"]], case)


@pytest.mark.slow
@for_each_pair(task=TEAMS, kind=SEQUENCES, mixer=("none", "vdn", "qmix"), share=FLAGS, noisy=FLAGS, target=TARGETS)
def test_the_learners_agree_on_sequences_of_teams(case):
    settings = SEQUENCES[case["kind"]] | {"network__mixer": case["mixer"], "network__share": case["share"]}
    options = {"noisy": case["noisy"], "target": case["target"]}
    assert_agree(advance(small_agent(TEAMS[case["task"]], **settings), 100), hidden=(19,), mixer_width=5, **options)


def ragged_log(longest):
    """Each episode has one list of `longest` ids, and every other episode is truncated."""
    random, episodes = np.random.default_rng(0), []
    for number in range(4):
        lists = [(random.choice(1 << 20, size, replace=False) << 40).tolist() for size in (3, longest, 1, 17, 2)]
        states = random.normal(3, 2, (5, 3)).tolist()
        lines = [step(state, ids, ids[len(ids) // 2], 10 * state[0]) for state, ids in zip(states, lists, strict=True)]
        lines[-1] = cut(states[-1], lists[-1]) if number % 2 else lines[-1] | {"Done": True}
        episodes.append(lines)
    save_log(*episodes)


@for_each_pair(
    replay=["one step", "three steps", "prioritized"],
    hidden=[(12,), (19, 9, 7)],
    activation=("silu", "relu", "tanh"),
    layer_norm=FLAGS,
    dueling=FLAGS,
    cql=(0.0, 0.5),
    **heads_and_targets(),
)
def test_the_learners_agree_on_logged_episodes(case):
    ragged_log(longest=2 * BLOCK + 5)
    agent = agent_of(offline_config(algorithm__batch_size=12, algorithm__weight_decay=0.1, **REPLAYS[case["replay"]]))
    assert_agree(agent, **{name: value for name, value in case.items() if name != "replay"})


@pytest.mark.slow
@for_each_pair(settings=[{}, {"network__frame_stack": 3}], dueling=FLAGS, **heads_and_targets())
def test_the_learners_agree_on_ids_in_play(case):
    agree_on(TASKS["masked vector"], case, 150, network__action_ids=True)


def test_long_lists_take_no_more_memory_and_a_slot_is_valued_once(request):
    def blocks_and_peak_bytes(longest):
        ragged_log(longest)
        agent = agent_of(offline_config(algorithm__batch_size=256, algorithm__cql=0.5))
        tracemalloc.start()
        learner = build_learner(agent.config, agent.source.spec, agent.source.replay, print)
        learner.learn(1, 1e-3)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        learner.check_finite()
        return [int(step.arguments[1]) for step in learner.program.steps if step.kernel is run], peak

    gc.disable()  # Otherwise the peak depends on when Python frees its garbage.
    request.addfinalizer(gc.enable)
    (_, short), (blocks, long) = blocks_and_peak_bytes(10), blocks_and_peak_bytes(100_000)
    assert long < 1.1 * short
    assert len(blocks) == 3 and all(400_000 <= count * BLOCK < 400_000 + 2 * BLOCK for count in blocks)


@pytest.mark.parametrize("task", ["vector", "masked index"])
@pytest.mark.parametrize("layer_norm", [False, True])
@pytest.mark.parametrize("lanes", [0, 8, 16])
def test_wide_layers_agree_however_their_products_are_cut(task, layer_norm, lanes, monkeypatch):
    monkeypatch.setattr("rlrun.learners.fused.products.vector_lanes", lambda: lanes)
    agent = advance(small_agent(TASKS[task], algorithm__batch_size=101), 300)
    assert_all_agree(agent, hidden=[(150, 131)], layer_norm=[layer_norm])


ACTING = TASKS | CODES | BRANCHES | {"image": IMAGES["sparse"][0], "team": TEAMS["dying"]}


@pytest.mark.parametrize("task", ACTING)
@pytest.mark.parametrize("lanes", [pytest.param(1, marks=pytest.mark.slow), 40])
def test_the_learners_choose_the_same_actions(task, lanes):
    agent = advance(small_agent(ACTING[task], env__num_envs=lanes, network__share=task != "team"), 5)
    rollout, random = agent.source.envs.rollout, np.random.default_rng(0)
    is_greedy = np.broadcast_to(np.arange(lanes)[:, None] != 3, rollout.action[0].shape).copy()
    for head, noisy in zip(HEADS, (lanes == 1, lanes > 1, True), strict=True):
        network = {"head": taken_by(agent, head), "noisy": noisy, "dueling": True, "layer_norm": True}
        learners = both_learners(agent, network | {"standardize": True})
        noise = random.normal(size=(rollout.reward[0].size, learners[0].network.noise_width)).astype(np.float32)
        for own_noise in (None, noise)[: 1 + noisy]:
            legal, chosen = None if rollout.legal is None else rollout.legal[0], np.full((2, *is_greedy.shape), -1)
            for learner, action in zip(learners, chosen, strict=True):
                request = ActionRequest(agent.source.actor.inputs[0], legal, own_noise, is_greedy, action)
                selector_for(learner)(request)(request)
            assert chosen[0].tolist() == chosen[1].tolist()
            assert ((chosen[0] >= 0) == is_greedy).all()


def test_a_selector_follows_the_copy_of_the_weights_that_it_was_given():
    agent = advance(small_agent(game("Counter"), network__hidden=[]), 1)
    weights = torch.zeros_like(agent.learner.weights)
    selectors = []

    def make_once(request):
        selectors.append(
            selectors[0] if selectors else fused_selector(deepcopy(agent.learner.network), weights, request)
        )
        return selectors[-1]

    for best in (2, 1):
        weights[-3:] = torch.eye(3)[best]
        gc.collect()
        assert greedy_actions(make_once, agent) == [best]


@pytest.mark.parametrize("which", [0, 1], ids=["fused", "torch"])
def test_an_update_is_the_textbook_one(which):
    agent = advance(small_agent(), 300)
    learner = both_learners(agent, {"double": False, "grad_clip": 0.5, "target_sync_updates": 1000})[which]

    def as_sequential(network):
        layers = [*network.torso.layers, network.head.layer]
        linears = [torch.nn.Linear(*layer.weight.shape) for layer in layers]
        for linear, layer in zip(linears, layers, strict=True):
            linear.load_state_dict({"weight": layer.weight.T, "bias": layer.bias})
        return torch.nn.Sequential(linears[0], torch.nn.ReLU(), linears[1])

    online, target = as_sequential(learner.network), as_sequential(learner.target_network)
    optimizer = torch.optim.Adam(online.parameters(), lr=1e-2)
    for update in range(20):
        batch = agent.source.replay.sample(update)
        fields = (batch.obs, batch.action, batch.reward, batch.discount, batch.next_obs)
        obs, action, reward, discount, next_obs = (torch.tensor(array[:, 0]) for array in fields)
        goal = reward + discount * target(next_obs).max(dim=1).values.detach()
        optimizer.zero_grad()
        torch.nn.functional.smooth_l1_loss(online(obs)[range(len(obs)), action], goal).backward()
        torch.nn.utils.clip_grad_norm_(online.parameters(), 0.5)
        optimizer.step()
    learner.learn(20, 1e-2)
    np.testing.assert_allclose(learner.network.q_values(obs.numpy()), online(obs).detach(), atol=1e-5)


@pytest.mark.parametrize("backend", ["fused", "torch"])
def test_decayed_moments_are_flushed_before_they_turn_denormal(backend):
    learner = advance(small_agent(TASKS["index"], backend=backend), 3).learner
    unseen_state = slice(14 * 16, 15 * 16)
    learner.moments[0, unseen_state], learner.moments[1, unseen_state] = 1e-22, 1e-36
    learner.learn(FLUSH_EVERY, 1e-3)
    assert not learner.moments[:, unseen_state].any()
    assert learner.moments.any()
