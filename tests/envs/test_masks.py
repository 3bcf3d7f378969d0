"""Masks that are not in their usual place are obeyed, or named."""

from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo.utils import BaseParallelWrapper, BaseWrapper

import rlrun
from rlrun import ConfigError
from tests.agents import advance, agent_of, small_agent, stored
from tests.envs.quiz import Guarded, quiz
from tests.support import small_config
from tests.teams import games as teams
from tests.turns import games as turns

FLATTEN = "gymnasium.wrappers:FlattenObservation"


def rewards_of(config):
    agent = advance(agent_of(config), 80)
    return set(agent.source.replay.ring.reward[stored(agent)[0], 0].tolist())


@pytest.mark.parametrize(
    ("wrappers", "kwargs"),
    [
        ([FLATTEN], {}),
        ([FLATTEN, "stacked"], {}),
        (["stacked"], {}),
        (["PopsTheMask"], {}),
        (["DropsInfo"], {"place": "info"}),
        ([], {"key": "mask"}),
        ([FLATTEN], {"key": "mask"}),
        ([], {"key": "legal_actions"}),
        ([], {"place": "info", "key": "action_masks"}),
        ([], {"place": "method"}),
        (["DropsInfo"], {"place": "method", "key": "valid_action_mask"}),
        ([], {"place": "method", "key": "get_avail_actions"}),
    ],
)
def test_no_illegal_action_is_taken(wrappers, kwargs):
    assert rewards_of(quiz("Guarded", *wrappers, kwargs=kwargs)) == {0, 1}


@pytest.mark.parametrize("workers", [0, 1])
def test_a_mask_under_a_factorys_wrapper_holds_in_evaluation_and_through_a_resume(workers):
    events = []
    rlrun.train(quiz("flattened", env__workers=workers, train__steps=205), out="run", listener=events.append)
    assert any("read from Guarded's obs['action_mask']" in getattr(event, "text", "") for event in events)
    result = rlrun.resume("run", {"train.steps": 400, "env.workers": 0})
    assert (result.last_return, result.exact_resume) == (10, True)


def test_mask_method_false_ignores_it():
    assert 5 in rewards_of(quiz("Guarded", kwargs={"key": "mask"}, env__mask_method=False))


def test_a_mask_under_a_wrapper_that_changes_the_actions_is_refused_and_both_remedies_work():
    with pytest.raises(ConfigError, match=r"obs\['action_mask'\] lies under a wrapper that changes the actions"):
        agent_of(quiz("Guarded", FLATTEN, "Reversed"))
    assert rewards_of(quiz("Guarded", FLATTEN, "Reversed", "GivesReversedMask")) == {0, 1}
    assert 5 in rewards_of(quiz("Guarded", FLATTEN, "Reversed", env__mask_method=False))


def test_a_list_of_legal_ids_is_named():
    task = agent_of(quiz("Guarded", kwargs={"place": "info", "key": "legal_actions", "as_ids": True})).source.task
    assert not task.spec.masked and "info['legal_actions'] is not read as a mask" in task.notices[0]


def guarded_once_a_file_exists():
    return Guarded("method", "action_mask" if Path("found").exists() else "unknown")


def test_a_run_that_learned_without_a_mask_that_is_found_now_resumes_as_it_began():
    config, events = quiz(f"{__name__}:guarded_once_a_file_exists"), []
    rlrun.train(config, {"train.steps": 205}, "run")
    Path("found").touch()
    result = rlrun.resume("run", {"train.steps": 400}, listener=events.append)
    assert (result.last_return, result.exact_resume) == (50, True)
    assert any("learned without the environment's action mask" in getattr(event, "text", "") for event in events)
    assert rlrun.train(config, {"train.init_from": "run"}).last_return <= 10


def test_a_policy_reads_the_mask_where_training_did():
    rlrun.train(quiz("Guarded", kwargs={"key": "mask"}, train__steps=20), out="run")
    assert [rlrun.load("run").act({"obs": np.eye(4)[0], "mask": mask}) for mask in np.eye(4)] == [0, 1, 2, 3]


class ZooWithMethod(teams.Zoo):
    def action_mask(self, agent):
        return self.masks["ab".index(agent)]

    def dicts(self, shown, *columns):
        return *super().dicts(shown, *columns)[:-1], {}


class BareForTeams(BaseParallelWrapper):
    def reset(self, seed=None, options=None):
        obs, infos = self.env.reset(seed)
        return {name: own["observation"] for name, own in obs.items()}, infos

    def step(self, actions):
        obs, *rest = self.env.step(actions)
        return {name: own["observation"] for name, own in obs.items()}, *rest


class TuplesWithMask(teams.Tuples):
    def reset(self, *, seed=None, options=None):
        return super().reset()[0], {"mask": self.masks}

    def step(self, actions):
        return *super().step(actions)[:4], {"mask": self.masks}


class MappoWithMethod(teams.Mappo):
    def get_avail_actions(self):
        return np.array(self.masks)

    def reset(self, episode):
        return *super().reset(episode)[:-1], None

    def step(self, actions):
        return *super().step(actions)[:-1], None


@pytest.mark.parametrize(
    "env",
    [
        {"factory": f"{__name__}:ZooWithMethod", "api": "pettingzoo"},
        teams.team("Nested", "pettingzoo") | {"wrappers": [f"{__name__}:BareForTeams"]},
        {"factory": f"{__name__}:TuplesWithMask", "api": "gymnasium-team"},
        {"factory": f"{__name__}:MappoWithMethod", "api": "mappo"},
    ],
)
def test_teams(env):
    ring, plain = (advance(small_agent(one), 20).source.replay.ring for one in (env, teams.script("mappo")))
    assert np.array_equal(ring.legal, plain.legal) and not ring.legal[0].all()


class BareBoard(BaseWrapper):
    def observation_space(self, agent):
        return spaces.Box(0, 1, (3, 3, 2), np.int8)

    def observe(self, agent):
        return self.env.observe(agent)["observation"]


class EchoWithMethod(turns.Echo):
    def action_mask(self):
        return np.arange(2) == self.moves % 2


def test_a_game_whose_wrapper_drops_the_mask_plays_no_illegal_move():
    config = turns.game_config(turns.TICTACTOE, self_play__target="own_turns")
    wrapped = small_config(base=config, env__wrappers=[f"{__name__}:BareBoard"])
    ring, plain = (advance(agent_of(one), 40).source.replay.ring for one in (wrapped, config))
    assert np.array_equal(ring.legal, plain.legal) and not ring.legal[:40].all()


def test_a_game_with_a_mask_method():
    agent = advance(agent_of(turns.game_config({"factory": f"{__name__}:EchoWithMethod", "api": "turn-based"})), 60)
    ring, (slots, _) = agent.source.replay.ring, stored(agent)
    assert len(slots) > 50 and np.array_equal(ring.action[slots], ring.player[slots])
