"""`eval.num_envs` changes how an evaluation is played, and nothing that it finds."""

import pytest

import rlrun
from tests.support import CARTPOLE, game, metrics_of, small_config, weights_of

CASES = {
    "fused": small_config(eval__max_episode_steps=20),
    "torch with a stack": small_config(backend="torch", network={"frame_stack": 2, "last_action": True}),
    "a team": small_config({"id": "mpe2.simple_spread_v4", "api": "pettingzoo", "team_reward": "mean"}),
    "workers": small_config(CARTPOLE | {"num_envs": 2, "workers": 2}),
    "the global generators": small_config({"factory": "tests.habits:GlobalDice"}),
    "atari": small_config({"id": "breakout", "api": "atari"}, eval__max_episode_steps=140, train__steps=8),
}
SLOW = ("a team", "workers", "atari")


@pytest.mark.parametrize(
    "case", [pytest.param(name, marks=pytest.mark.slow) if name in SLOW else name for name in CASES]
)
def test_the_episodes_and_their_returns_stay_the_same(case):
    steps = min(CASES[case]["train"]["steps"], 300)
    config = small_config(base=CASES[case], eval={"episodes": 5, "every": 150, "epsilon": 0.3}, train__steps=steps)
    for name, lanes in (("alone", 1), ("together", 3)):
        rlrun.train(config, {"eval.num_envs": lanes}, out=name)
    found = [[row["eval_return"] for row in metrics_of(run) if "eval_return" in row] for run in ("alone", "together")]
    assert found[0] == found[1] and weights_of("alone", "best") == weights_of("together", "best")
    alone, together = (rlrun.evaluate(run, episodes=7) for run in ("alone", "together"))
    assert (alone.returns, alone.mean_length, alone.capped) == (together.returns, together.mean_length, together.capped)
    assert len(set(alone.returns)) > 1


def test_the_lanes_really_play_at_once():
    """Each copy keeps the length that it was dealt, so the lengths tell which copies played."""
    rlrun.train(small_config(game("Counter", lengths=[1, 2, 3]), train__steps=5, eval__episodes=0), out="run")
    assert len(set(rlrun.evaluate("run", episodes=3).returns)) == 1
    assert sorted(rlrun.evaluate("run", {"eval.num_envs": 3}, episodes=3).returns) == [1, 2, 3]


def test_a_shared_copy_cannot_play_several_episodes():
    with pytest.raises(rlrun.ConfigError, match=r"eval\.num_envs: needs copies of its own"):
        rlrun.train(small_config(eval={"num_envs": 2, "shared_env": True}))
