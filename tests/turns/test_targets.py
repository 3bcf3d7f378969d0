"""What the replay holds after scripted games, and the targets that follow. Gamma is 0.9."""

import numpy as np
import pytest
import torch

import rlrun
from rlrun import ConfigError, RunError
from rlrun.config.resolve import resolve
from rlrun.config.settings import Settings
from tests.agents import advance, agent_of
from tests.support import episodes_of
from tests.turns.games import TICTACTOE, aec, game_config, spiel

OVER = [0, 1]
TWICE = [[[0, 0], 1, []], [[0, 0], 1, []], [[2, -2], 0, []], [[-1, 1], 0, OVER]]  # The second player moves twice.


def played(script, target, moves=None, **overrides):
    config = game_config(aec("Script", script=script), self_play={"target": target, "past_opponents": 0}, **overrides)
    return advance(agent_of(config), moves or len(script))


def transitions(agent):
    """Gives (seat, move, the next observation's move or None, reward, discount) for all that can be sampled."""
    found = set()
    for update in range(20):
        batch = agent.source.replay.sample(update)
        assert (batch.obs[:, 0, 2:].argmax(axis=1) == batch.obs[:, 0, 1]).all(), "the network is told the seat"
        for obs, after, (reward,), (discount,) in zip(
            batch.obs, batch.next_obs, batch.reward, batch.discount, strict=True
        ):
            assert not discount or after[0, 2:].argmax() == after[0, 1]
            found.add(
                (
                    obs[0, 1],
                    obs[0, 0],
                    after[0, 0] if discount else None,
                    *(round(float(one), 4) for one in (reward, discount)),
                )
            )
    return found


@pytest.mark.parametrize("double", [False, True])
def test_negamax_negates_the_value_only_where_the_turn_passes(double):
    learner = played(TWICE, "negamax", backend="torch", algorithm__double=double, algorithm__batch_size=64).learner
    for network in (learner.network, learner.target_network):
        network.head.layer.weight.data.zero_()
        network.head.layer.bias.data.copy_(torch.tensor([0.5, -0.2, 7.0]))  # The third action is never legal.
    learner.loader.load(0, 0, 1)
    batch = learner.loader.batch()
    goals = learner.loss.target(learner.network, learner.target_network, batch).ravel().tolist()
    assert dict(zip(batch.obs[:, 0].tolist(), goals, strict=True)) == pytest.approx(
        {0: -0.45, 1: 0.45, 2: -2.45, 3: -1}
    )


def test_negamax_sums_n_steps_from_the_movers_side():
    assert transitions(played(TWICE, "negamax", algorithm__n_step=3)) == {
        (0, 0, 3, 1.62, 0.729),  # 0 - 0.9 * 0 - 0.81 * -2, and the turn is back
        (1, 1, None, -0.99, 0),  # 0 + 0.9 * -2 - 0.81 * -1
        (1, 2, None, -1.1, 0),
        (0, 3, None, -1, 0),
    }


def test_negamax_in_sequences():
    batch = played(TWICE, "negamax", algorithm__td_lambda=0.5).source.replay.sample(0)
    learned = batch.is_learned[:, 0]
    found = dict(zip(batch.obs[learned, 0, 0].tolist(), batch.discount[learned, 0].tolist(), strict=True))
    assert found == pytest.approx({0: -0.9, 1: 0.9, 2: -0.9, 3: 0})


def test_a_loss_on_the_others_turn_is_one_terminal_transition():
    script = [[[0, 0], 1, []], [[-1, 1], 0, OVER]]
    assert transitions(played(script, "own_turns")) == {(0, 0, None, -1, 0), (1, 1, None, 1, 0)}


def test_own_turns_sums_what_arrives_between_them():
    assert transitions(played(TWICE, "own_turns", moves=12)) == {
        (0, 0, 3, 2, 0.9),
        (0, 3, None, -1, 0),
        (1, 1, 2, 0, 0.9),
        (1, 2, None, -1, 0),
    }


@pytest.mark.parametrize("sequences", [{}, {"algorithm__td_lambda": 0.5}])
def test_one_of_three_leaves_and_the_game_is_truncated(sequences):
    script = [[[0, 0, 0], 1, []], [[0, 0, 0], 2, []], [[1, -5, 0], 0, [1]], [[0, 0, 3], 2, []], [[4, 0, 0], 0, []]]
    agent = played(script, "own_turns", moves=15, **sequences)
    # The last move of seat 2 has no known outcome. Seat 0 was to move next, so its position has a value.
    expected = {(0, 0, 3, 1, 0.9), (0, 3, 5, 4, 0.9), (1, 1, None, -5, 0), (2, 2, 4, 3, 0.9)}
    if not sequences:
        assert transitions(agent) == expected
        return
    replay = agent.source.replay
    assert (
        replay.ring.obs[replay.sequences.is_first, 0, 0].tolist()
        == replay.ring.obs[replay.sequences.is_first, 0, 1].tolist()
    )
    assert (replay.sequences.is_first.sum(), replay.ring.starts.sum()) == (9, 12)


def test_the_step_limit_truncates():
    assert transitions(played(TWICE, "negamax", moves=4, env__max_episode_steps=2)) == {
        (0, 0, 1, 0, -0.9),
        (1, 1, 2, 0, 0.9),
    }


def moves_so_far(obs):
    return obs[0]


def test_shaping_follows_each_players_own_turns():
    shaping = [
        {"type": "potential", "function": "tests.turns.test_targets:moves_so_far"},
        {"type": "step", "reward": -0.5},
    ]
    rewards = {move: reward for _, move, _, reward, _ in transitions(played(TWICE, "own_turns", shaping=shaping))}
    assert rewards == pytest.approx({0: 2 + 2.7 - 0.5, 3: -1 - 3 - 0.5, 1: 1.8 - 1 - 0.5, 2: -1 - 2 - 0.5})


def test_the_logs_have_the_first_seats_raw_return():
    config = game_config(aec("Script", script=TWICE), shaping=[{"type": "scale", "factor": 3}], log__info=["moves"])
    result = rlrun.train(config, {"train.steps": 8})
    assert [
        [row[key] for key in ("length", "return", "shaped_return", "moves")] for row in episodes_of(result.run)
    ] == [[4, 1, 3, 4]] * 2
    evaluated = rlrun.evaluate(result.run)
    assert (evaluated.returns, evaluated.success_rate, evaluated.info) == ([1, -1, 1, -1], 0.5, {"moves": 4})


def test_no_update_comes_before_the_first_transition():
    config = game_config(aec("Script", script=TWICE), algorithm={"learning_starts": 0, "train_freq": 1}, train__steps=4)
    assert rlrun.train(config).updates == 3


@pytest.mark.parametrize("backend", ["fused", "torch"])
def test_the_actor_and_the_replay_agree_on_each_seats_history(backend):
    network = {"memory": "gru", "memory_size": 5, "frame_stack": 2}
    config = game_config(spiel("dots_and_boxes"), network=network, algorithm__sequence_length=2, backend=backend)
    agent = agent_of(config | {"self_play": {"past_opponents": 0}})
    actor, seen = agent.source.actor, set()
    for _ in range(60):
        seen.add((actor.inputs[0].tobytes(), actor.carries[0].tobytes()))
        advance(agent)
    batches = [agent.source.replay.sample(update) for update in range(5)]
    assert any(batch.carry.any() for batch in batches)
    assert {
        (row.tobytes(), carry.tobytes()) for one in batches for row, carry in zip(one.obs, one.carry, strict=False)
    } <= seen


def test_each_seat_has_the_carry_of_a_policy_that_plays_it_alone():
    config = game_config(aec("Echo"), network={"memory": "gru", "memory_size": 5}, self_play__past_opponents=0)
    agent = agent_of(config)
    policy, rollout = rlrun.policy.weights.policy_of(agent.learner.network), agent.source.envs.rollout
    for move in range(12):
        seat, obs = rollout.player.item(0), rollout.obs[0, 0, 0].copy()
        if move % 6 == 0:
            policy.reset()
        carry = policy._histories[seat].carry
        assert agent.source.actor.carries[0, 0, 0] == pytest.approx(0 if carry is None else carry[0].numpy(), abs=1e-6)
        advance(agent)
        policy.act(obs, np.arange(2) == rollout.action.item(0), agent=seat)


@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_earlier_weights_have_all_seats_but_one_in_their_share_of_games(share):
    script = [[[0, 0, 0], 1, []], [[0, 0, 0], 2, []], [[0, 0, 0], 0, [0, 1, 2]]]
    agent = agent_of(game_config(aec("Script", script=script), algorithm__epsilon=0, self_play__past_opponents=share))
    agent.learner.network.head.layer.bias.data[0] = agent.past_network.head.layer.bias.data[1] = 100
    games = np.reshape([advance(agent).source.envs.rollout.action.item(0) for _ in range(903)], (-1, 3))[1:]
    assert set(games.sum(axis=1)) <= {0, 2}
    assert games.mean(axis=0) == pytest.approx([share * 2 / 3] * 3, abs=0.08)


@pytest.mark.parametrize(
    ("env", "settings", "target"),
    [
        (TICTACTOE, {}, "negamax"),
        (TICTACTOE, {"network__memory": "gru"}, "own_turns"),
        (TICTACTOE, {"shaping": [{"type": "step", "reward": -0.01}]}, "own_turns"),
        (spiel("pig", winscore=5), {}, "negamax"),
        (spiel("pig", winscore=5, players=3), {}, "own_turns"),
        (spiel("kuhn_poker"), {}, "own_turns"),
        (aec("Script", script=TWICE), {}, "own_turns"),
    ],
)
def test_auto_takes_negamax_only_where_it_is_known_to_hold(env, settings, target):
    assert agent_of(game_config(env, **settings)).config.self_play.target == target


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (spiel("kuhn_poker"), {"self_play__target": "negamax"}, "self_play.target: negamax needs two players"),
        (TICTACTOE, {"self_play__target": "negamax", "network__frame_stack": 2}, "network.frame_stack: cannot apply"),
        (TICTACTOE, {"network__mixer": "vdn"}, "network.mixer: "),
        (TICTACTOE, {"eval__num_envs": 2}, "eval.num_envs: cannot apply to a game"),
        (TICTACTOE, {"eval__opponent": "mcts:many"}, "eval.opponent: got 'mcts:many'; expected .*random, game, mcts:N"),
        (TICTACTOE, {"eval__opponent": "runs/gone"}, "eval.opponent: got 'runs/gone'"),
        (aec("Uneven"), {"shaping": [{"type": "potential", "function": "a:b"}]}, "needs the same spaces"),
        ({"id": "CartPole-v1"}, {"eval__opponent": "mcts:5"}, "eval.opponent: applies to `api: turn-based` alone"),
        ({"id": "open_spiel:pig"}, {}, "needs `api: turn-based`"),
        (spiel("conect_four"), {}, "OpenSpiel has no game 'conect_four'; try connect_four"),
        (spiel("pig", dice=3), {}, "env.kwargs: Unknown parameter 'dice'"),
        (spiel("mfg_garnet"), {}, "is a mean-field game"),
        (spiel("2048"), {}, "has one player"),
        ({"factory": "mpe2.simple_spread_v4:parallel_env", "api": "turn-based"}, {}, "set `api: pettingzoo`"),
    ],
)
def test_what_cannot_apply_is_refused_by_name(env, settings, message):
    with pytest.raises(ConfigError, match=message):
        rlrun.train(game_config(env, **settings))


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"fault": "no move"}, "step 1 of episode 0: player p1 has the turn and no legal action"),
        ({"fault": "shape"}, r"player p1: the observation has shape \(1,\)"),
        ({"fault": "stranger"}, "agent_selection: got 'nobody'"),
        ({"script": [[[np.inf, 0], 1, OVER]]}, "rewards: got .* finite"),
        ({"script": [[[1, 0], 1, OVER]]}, r"negamax needs a zero-sum game, and a move paid \[1.0, 0.0\]"),
    ],
)
def test_a_faulty_game_is_named(kwargs, message):
    with pytest.raises(RunError, match=message):
        rlrun.train(game_config(aec("Script", **{"script": TWICE} | kwargs), self_play__target="negamax"))


def test_a_game_has_defaults_of_its_own_and_other_tasks_none_of_its_keys():
    config = resolve(Settings({"env": TICTACTOE}))
    assert (config.algorithm.epsilon_repeat, config.eval.episodes, config.eval.opponent) == (1, 100, "auto")
    run = rlrun.train(game_config({"id": "CartPole-v1"}, train__steps=5), out="a").run
    assert "self_play" not in Settings(f"{run}/config.yaml").values
