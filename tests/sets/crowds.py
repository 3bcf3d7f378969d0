"""Small tasks whose observations hold sets."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from pettingzoo import AECEnv

ROW = spaces.Box(-9, 9, (2,))


class Crowd(gym.Env):
    """Shows up to `most` people, as a padded Box or a Sequence. With `picks`, an action must name one who is there.

    With `extra`, it also shows a second set, category codes and a choice. With `masks`, the first person is off limits.
    """

    def __init__(self, form="array", most=5, picks=False, extra=False, masks=False, grows=False):
        self.form, self.most, self.picks, self.extra, self.masks, self.grows = form, most, picks, extra, masks, grows
        people = spaces.Box(-9, 9, (most, 2)) if form == "box" else spaces.Sequence(ROW, stack=form == "array")
        parts = {"people": people, "self": spaces.Box(-9, 9, (1,))}
        if extra:
            parts["cars"] = spaces.Sequence(spaces.Box(0, 9, ()), stack=True)
            parts |= {"map": spaces.Box(0, 3, (2,), np.int64), "time": spaces.Discrete(3)}
        self.observation_space = spaces.Dict(parts)
        self.action_space = spaces.Discrete(most if picks else 3)
        self.all_steps = 0

    def show(self):
        random = self.np_random
        count = self.all_steps // 10 if self.grows else random.integers(2 * self.picks, self.most + 1)
        people = random.uniform(-9, 9, (count, 2)).astype("f")
        if self.form == "box":
            people = random.permutation(np.pad(people, ((0, self.most - count), (0, 0))))
        self.people = people
        obs = {
            "people": tuple(people) if self.form == "tuple" else people,
            "self": random.uniform(-9, 9, 1).astype("f"),
        }
        if self.extra:
            obs["cars"] = random.uniform(0, 9, random.integers(4)).astype("f")
            obs |= {"map": random.integers(4, size=2), "time": random.integers(3)}
        return obs, {"action_mask": np.arange(self.most) > 0} if self.masks else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.show()

    def step(self, action):
        assert not self.picks or (self.people[action].any() and (action or not self.masks))
        reward = float(self.people[action, 0]) / 9 if self.picks else float(action == len(self.people) % 3)
        self.steps += 1
        self.all_steps += 1
        obs, info = self.show()
        return obs, reward, False, self.steps == 5, info


class CrowdTeam(gym.Env):
    def __init__(self, **kwargs):
        self.agents = [Crowd(**kwargs), Crowd(**kwargs)]
        self.observation_space = spaces.Tuple([one.observation_space for one in self.agents])
        self.action_space = spaces.Tuple([one.action_space for one in self.agents])

    def reset(self, *, seed=None, options=None):
        return tuple(one.reset(seed=seed + index)[0] for index, one in enumerate(self.agents)), {}

    def step(self, action):
        obs, rewards, _, truncated, _ = zip(*map(Crowd.step, self.agents, action), strict=True)
        return obs, list(rewards), False, truncated[0], {}


class Draft(AECEnv):
    """Two players take turns to pick a card, and each earns its number."""

    possible_agents = ("first", "second")

    def __init__(self, cards=4):
        super().__init__()
        self.count = cards

    def observation_space(self, agent):
        return spaces.Sequence(spaces.Box(0, 1, (1,)), stack=True)

    def action_space(self, agent):
        return spaces.Discrete(self.count)

    def reset(self, seed=None, options=None):
        self.cards = np.random.default_rng(seed).random((self.count, 1), "f")
        self.agents, self.agent_selection = list(self.possible_agents), "first"
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0.0) for _ in range(2))
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in range(2))
        self.infos = {agent: {} for agent in self.agents}

    def observe(self, agent):
        return self.cards

    def step(self, action):
        if self.terminations[mover := self.agent_selection]:
            self._was_dead_step(action)
            return
        self._cumulative_rewards[mover] = 0.0
        self.rewards = {agent: float(self.cards[action, 0]) * (agent == mover) for agent in self.agents}
        self.cards = np.delete(self.cards, action, axis=0)
        self.terminations = dict.fromkeys(self.agents, not len(self.cards))
        self.agent_selection = self.agents[mover == "first"]
        self._accumulate_rewards()


def lanes(num_envs, **kwargs):
    return SyncVectorEnv([lambda: Crowd(**kwargs)] * num_envs)


def crowd(name="Crowd", **kwargs):
    api = {"CrowdTeam": "gymnasium-team", "Draft": "turn-based"}.get(name, "gymnasium")
    return {"factory": f"tests.sets.crowds:{name}", "api": api, "kwargs": kwargs}
