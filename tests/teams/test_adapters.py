import re

import numpy as np
import pytest

import rlrun
from rlrun import ConfigError, RunError
from tests.agents import advance, small_agent, stored
from tests.support import run_cli, small_config
from tests.teams.games import NEVER, Mappo, Script, script, team

APIS = ["mappo", "pettingzoo", "gymnasium-team"]
FORAGING = {
    "id": "Foraging-2s-8x8-2p-2f-coop-v3",
    "api": "gymnasium-team",
    "max_episode_steps": 50,
    "limit_is_truncation": True,
}


def transitions(agent):
    """Each that can be as (unit, t of obs, t of next obs): (reward, discount)."""
    found = {}
    for update in range(10):
        batch = agent.source.replay.sample(update)
        for row, unit in np.ndindex(batch.reward.shape):
            if agent.config.network.mixer != "none" or batch.alive[row, unit]:
                key = (unit, batch.slot[row], batch.next_frame_indices[row, -1])
                found[tuple(map(int, key))] = tuple(
                    round(float(x[row, unit]), 4) for x in (batch.reward, batch.discount)
                )
    return found


@pytest.mark.parametrize("api", APIS)
def test_a_dies_at_step_2_and_b_is_cut_off_at_step_5(api):
    alone = transitions(advance(small_agent(script(api)), 5))
    assert alone == {(0, 0, 1): (1, 0.9), (0, 1, 2): (1, 0)} | {(1, t, t + 1): (2, 0.9) for t in range(5)}
    mixed = transitions(advance(small_agent(script(api), network__mixer="vdn"), 5))
    assert mixed == {(0, t, t + 1): (3 if t < 2 else 2, 0.9) for t in range(5)}


@pytest.mark.parametrize("api", APIS)
def test_a_team_terminates_with_its_last_member(api):
    agent = advance(small_agent(script(api, dies=[1, 3]), network__mixer="vdn", algorithm__n_step=2), 3)
    assert transitions(agent) == {(0, 0, 2): (4.8, 0.81), (0, 1, 3): (3.8, 0), (0, 2, 3): (2, 0)}


@pytest.mark.parametrize("api", APIS)
def test_a_window_stops_where_one_agent_is_cut_off(api):
    agent = advance(small_agent(script(api, dies=[NEVER, 4], cut=[2, NEVER]), algorithm__n_step=3), 4)
    assert transitions(agent) == {
        (0, 0, 2): (1.9, 0.81),
        (0, 1, 2): (1, 0.9),
        (1, 0, 2): (3.8, 0.81),
        (1, 1, 2): (2, 0.9),
        (1, 2, 4): (3.8, 0),
        (1, 3, 4): (2, 0),
    }
    assert agent.source.replay.ring.obs[2].tolist() == [[3], [3]]
    assert agent.source.replay.ring.legal[2, 0].tolist() == [1, 1, 0]


@pytest.mark.parametrize("api", APIS)
def test_the_final_observation_masks_and_state_are_copied_before_the_reset(api):
    ring = advance(small_agent(script(api), network__mixer="qmix", env__max_episode_steps=50), 6).source.replay.ring
    assert ring.obs[:8, :, 0].T.tolist() == [[1, 2, 3, 0, 0, 0, 1, 2], [1, 2, 3, 4, 5, 6, 1, 2]]
    assert ring.global_state[:8, 0, 0].tolist() == [10, 11, 12, 13, 14, 15, 10, 11]
    assert ring.legal[:8, 1].argmin(axis=1).tolist() == [0, 1, 2, 0, 1, 2, 0, 1]
    assert ring.alive[:8].T.tolist() == [[1, 1, 0, 0, 0, 0, 1, 1], [1] * 8]


@pytest.mark.parametrize("api", ["mappo", "pettingzoo"])
def test_an_agent_joins_late(api):
    agent = advance(small_agent(script(api, joins=[3, 0], dies=[NEVER] * 2)), 5)
    assert [key[1] for key in sorted(transitions(agent)) if key[0] == 0] == [3, 4]
    assert agent.source.replay.ring.obs[:6, 0, 0].tolist() == [0, 0, 0, 4, 5, 6]


@pytest.mark.parametrize("api", APIS)
def test_agents_differ_in_observation_size_and_actions(api):
    agent = advance(small_agent(script(api, widths=[1, 3], counts=[4, 2], dies=[NEVER] * 2)), 100)
    ring = agent.source.replay.ring
    assert ring.obs[1].tolist() == [[2, 0, 0], [2, 2, 2]]
    assert ring.legal[1].tolist() == [[1, 0, 1, 1], [1, 0, 0, 0]]
    assert [set(actions) for actions in ring.action[stored(agent)[0]].T.tolist()] == [{0, 1, 2, 3}, {0, 1}]


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(("rule", "total"), [("sum", 12), ("mean", 9)])
def test_the_teams_reward_is_reported(api, rule, total):
    """The mean is over those who acted: 1.5 twice, then 2 three times."""
    result = rlrun.train(small_config(script(api), env__team_reward=rule, train__steps=10), out="run")
    assert result.last_return == total
    assert np.loadtxt("run/episodes.csv", delimiter=",", skiprows=1)[:, 3].tolist() == [total] * 2


@pytest.mark.parametrize("api", APIS)
def test_a_step_limit_truncates_any_convention(api):
    agent = advance(small_agent(script(api), env__max_episode_steps=3, network__mixer="vdn"), 4)
    assert agent.source.replay.ring.starts[:5].tolist() == [1, 1, 1, 0, 1]
    assert agent.source.replay.ring.alive[3].tolist() == [0, 1] and not agent.source.replay.ring.terminal.any()


def test_mappo_takes_one_hot_actions_and_a_mask_the_other_way_round():
    env = script("mappo", one_hot=True, timeout=1) | {"one_hot_actions": True, "timeout_mask": 1}
    assert transitions(advance(small_agent(env), 5)) == transitions(advance(small_agent(script("mappo")), 5))


def test_mappo_gives_the_dead_an_action_that_it_offers():
    Script.seen.clear()
    advance(small_agent(script("mappo")), 5)
    assert [int(actions[0]) for actions in Script.seen[2:]] == [0, 1, 0]


def test_a_curriculum_is_judged_at_lane_0s_stage():
    Mappo.episodes.clear()
    rlrun.train(small_config(script("mappo"), train__steps=17), out="run")
    # The copies are examined at stage 0, and the first episodes are played again at the end.
    assert [episode for episode in Mappo.episodes if episode][:7] == [1, 2, 3] + [3] * 4
    Mappo.episodes.clear()
    rlrun.evaluate("run")
    assert set(Mappo.episodes[1:]) == {3}


@pytest.mark.parametrize(
    ("api", "spoil", "message"),
    [
        ("mappo", {"at0": [[1], [2]]}, "obs: got a list of 2, and expected a dict of arrays"),
        ("mappo", {"at0": {"t": [[1]] * 3}}, "obs['t']: got a list of 3, and expected a first axis of 2 agents"),
        (
            "mappo",
            {"at0": {"t": [[1, 2]] * 2}},
            "agent 0: the observation['t'] has shape (2,), and its space says (1,)",
        ),
        ("mappo", {"at0": {"u": [[1]] * 2}}, "agent 0: the observation has no entry 't'"),
        ("mappo", {"at1": 1.0}, "rewards: got 1.0, and expected shape (2,) or (2, 1)"),
        ("mappo", {"at1": [0, float("nan")]}, "the reward holds nan"),
        ("mappo", {"at2": [0, 0, 0]}, "dones: got a list of 3, and expected one value, or shape (2,) or (2, 1)"),
        ("mappo", {"at4": [0, 2]}, "active_mask: got [0.0, 2.0], and expected only 0 and 1"),
        (
            "mappo",
            {"at5": [0, 0]},
            "a step that ends nothing, and expected 1; if that value means no time-out in this ",
        ),
        ("mappo", {"at5": [0, 0]}, "set env.timeout_mask: 1"),
        ("mappo", {"at6": [[1, 1]] * 2}, "available_actions: got a list of 2, and expected shape (2, 3)"),
        ("mappo", {"at6": [[0, 0, 0]] * 2}, "lane 0, step 2 of episode 0: agent 1: it has no legal action"),
        ("pettingzoo", {"at0": {}}, "observations: got a dict with the keys [], and expected an entry for 'b'"),
        ("pettingzoo", {"at1": [1, 2]}, "rewards: got a list of 2, and expected a dict with an entry for each agent"),
        ("pettingzoo", {"at1": {"a": 1, "b": None}}, "rewards['b']: got None, and expected one number"),
        ("pettingzoo", {"at2": {"a": False, "b": False}}, "expected 'a' too, which was neither terminated nor"),
        ("pettingzoo", {"at4": {}}, "agent b: there is no action mask, and an earlier step gave one"),
        ("gymnasium-team", {"at0": [[1]]}, "obs: got a list of 1, and expected an entry for each of 2 agents"),
        ("gymnasium-team", {"at1": 3}, "rewards: got 3, and expected shape (2,)"),
        ("gymnasium-team", {"at4": 3}, "info: got 3, and expected a dict"),
    ],
)
def test_a_broken_convention_names_the_field_what_came_and_what_was_expected(api, spoil, message):
    with pytest.raises(RunError, match=re.escape(message)):
        advance(small_agent(script(api, spoil=spoil)), 5)


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (team("Chess", "pettingzoo"), {}, "env.factory: tests.teams.games:Chess is turn-based"),
        ({"factory": "mpe2.simple_spread_v4:env", "api": "pettingzoo"}, {}, "name its `parallel_env`"),
        ({"id": "classic/tictactoe-v3", "api": "pettingzoo"}, {}, "env.id: classic/tictactoe-v3 is turn-based"),
        ({"id": "classic/nothing-v0", "api": "pettingzoo"}, {}, "env.id: "),
        ({"id": "simple_spread", "api": "pettingzoo"}, {}, "an id is a module, such as mpe2.simple_spread_v4"),
        ({"id": "CartPole-v1", "api": "gymnasium-team"}, {}, "env.api: needs two Tuple spaces"),
        (team("Tuples", "gymnasium"), {}, "for a team of agents set `api: gymnasium-team`"),
        ({"factory": "tests.teams.games:Mappo"}, {}, "not a gymnasium.Env; see env.api"),
        (script("mappo"), {"env__limit_is_truncation": True}, "needs the limit"),
        (script("mappo"), {"env__stepping": "native"}, "env.stepping: a mappo environment needs `each`"),
        (script("pettingzoo"), {"env__timeout_mask": 1}, "env.timeout_mask: applies to `api: mappo` alone"),
        (script("mappo"), {"network__mixer": "vdn", "network__head": {"type": "quantile"}}, "not quantiles"),
        ({"id": "mpe2.simple_v3", "api": "pettingzoo"}, {"network__mixer": "qmix"}, "needs a team of agents"),
    ],
)
def test_refusals(env, settings, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        small_agent(env, **settings)


def test_an_id_of_pettingzoos_registry_trains():
    env = {"id": "classic/rps-v2", "api": "pettingzoo", "kwargs": {"max_cycles": 5}}
    assert rlrun.train(small_config(env, train__steps=200), out="run").episodes == 40


def test_a_team_of_one_trains():
    env = {"id": "mpe2.simple_v3", "api": "pettingzoo", "team_reward": "mean"}
    assert rlrun.train(small_config(env, train__steps=200), out="run").episodes == 8


def test_foraging_is_truncated_at_step_50_and_terminated_when_the_food_is_gone():
    agent = advance(small_agent(FORAGING, network__mixer="vdn"), actions=[0] * 50)
    assert agent.counters.episodes == 1 and not agent.source.replay.ring.terminal.any()
    world = agent.source.task.copies.first.env.env.unwrapped
    world.field[:] = 0
    advance(agent, actions=[0])
    assert agent.counters.episodes == 2 and np.flatnonzero(agent.source.replay.ring.terminal).tolist() == [51]


def test_foraging_forgets_where_its_players_stood():
    envs = small_agent(FORAGING).source.envs
    for episode in range(3):
        starts = []
        for _ in range(2):  # the second time, they stand where they would spawn
            envs.restart({0: episode})
            starts.append(envs.rollout.obs[0].copy())
        assert np.array_equal(*starts)


@pytest.mark.parametrize(
    ("term", "first", "second"),
    [
        ({"type": "step", "reward": -0.5}, [0.5, 0.5, 0, 0, 0], [1.5] * 5),
        ({"type": "stall", "reward": -1}, [1, 1, 0, 0, 0], [2] * 5),
        ({"type": "terminal", "reward": -9}, [1, -8, 0, 0, 0], [2] * 5),
        # Φ is 1, 2 and then 0 for the first agent, and 2, 4, 6, ... for the second.
        ({"type": "potential", "function": "tests.teams.games:potential"}, [1.8, -1, 0, 0, 0], [3.6, 3.4, 3.2, 3, 2.8]),
        (
            {"type": "function", "function": "tests.teams.games:describe_move"},
            [121, 131, 0, 0, 0],
            [222, 232, 242, 252, 262],
        ),
    ],
)
def test_shaping_takes_each_agents_own_step_and_adds_nothing_for_the_dead(term, first, second):
    agent = advance(small_agent(script("mappo", widths=[1, 2]), shaping=[term]), 5)
    assert pytest.approx(np.array([first, second])) == agent.source.replay.ring.reward[:5].T
    mixed = advance(small_agent(script("mappo", widths=[1, 2]), shaping=[term], network__mixer="vdn"), 5)
    assert mixed.source.replay.ring.reward[:5, 0] == pytest.approx(np.add(first, second))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "shows"), [("dragon", "dragon: 20"), ("lbf-vdn", " P"), ("spread-qmix", "eval.gif")])
def test_the_shipped_teams_train_and_render_without_a_display(name, shows):
    rlrun.train(name, {"train.steps": 64, "eval.episodes": 1, "replay.capacity": 1000, "device": "cpu"}, "run")
    assert shows in run_cli("eval", "run", "--render", "eval.max_episode_steps=3").stdout


def test_foraging_makes_a_video():
    rlrun.train(small_config(FORAGING, train__steps=1, eval__episodes=0), out="run")
    assert rlrun.evaluate("run", video="a.gif").video == "a.gif"


@pytest.mark.parametrize("dies", [[2, 4], [3, 3]])
def test_each_agents_outcome_is_its_own_in_every_episode(dies):
    term = {"type": "outcome", "success": 10, "failure": -10}
    rlrun.train(small_config(team("Outcomes", "pettingzoo", dies=dies), shaping=[term], train__steps=24), out="run")
    returns = np.loadtxt("run/episodes.csv", delimiter=",", skiprows=1)
    assert len(returns) >= 6 and not (returns[:, 4] - returns[:, 3]).any()


@pytest.mark.parametrize("api", APIS)
def test_deaths_before_the_limit_stay_terminal_under_limit_is_truncation(api):
    env = script(api, dies=[2, 4], cut=[NEVER] * 2) | {"max_episode_steps": 4, "limit_is_truncation": True}
    assert advance(small_agent(env), 4).source.replay.ring.terminal[:4].T.tolist() == [[0, 1, 0, 0], [0] * 4]


@pytest.mark.parametrize("corrects", [True, False])
def test_foraging_takes_a_longer_limit_than_its_own(corrects):
    agent = advance(
        small_agent(FORAGING | {"max_episode_steps": 100, "limit_is_truncation": corrects}), actions=[0] * 99
    )
    assert (agent.counters.episodes, advance(agent, actions=[0]).counters.episodes) == (0, 1)
    assert not agent.source.replay.ring.terminal.any()


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("leaves_by", ["cut", "dies"])
def test_under_a_mixer_an_agent_that_is_truncated_keeps_its_value(api, leaves_by):
    env = script(
        api, **{"dies": [NEVER, 4], "cut": [NEVER, NEVER + 1]} | {leaves_by: [2, 4 if leaves_by == "dies" else NEVER]}
    )
    replay = advance(
        small_agent(env, network__mixer="vdn", algorithm__n_step=3, algorithm__batch_size=64), 4
    ).source.replay
    batch = replay.sample(0)
    row = batch.slot.tolist().index(0)
    expected = ([2], [True, True]) if leaves_by == "cut" else ([3], [False, True])
    assert (batch.next_frame_indices[row].tolist(), batch.next_alive[row].tolist()) == expected
    assert batch.alive[batch.slot.tolist().index(2)].tolist() == [False, True]


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["fused", "torch"])
def test_a_lone_agent_learns_nothing_from_the_steps_that_it_missed(backend):
    agent = advance(small_agent(team("Absent"), backend=backend), 120, learns=True)
    assert agent.learner.updates and {slot % 7 for _, slot, _ in transitions(agent)} == {0, 1, 4, 5}


def test_qmix_joins_the_observations_where_state_is_no_method():
    env = team("StateAsData", "pettingzoo") | {"wrappers": ["pettingzoo.utils:BaseParallelWrapper"]}
    assert rlrun.train(small_config(env, train__steps=120, network__mixer="qmix"), out="run").updates == 5
    assert rlrun.load("run").network.task.state_width == 0


@pytest.mark.parametrize("env", [team("Nested", "pettingzoo"), team("TuplesWithMethod", "gymnasium-team")])
def test_masks_beside_an_undeclared_dict_or_from_a_method_are_obeyed(env):
    ring, plain = (advance(small_agent(one), 20).source.replay.ring for one in (env, script("mappo")))
    assert np.array_equal(ring.obs, plain.obs) and np.array_equal(ring.legal, plain.legal) and not ring.legal[0].all()
