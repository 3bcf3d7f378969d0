"""Teams that pay one reward, or whose observations are plain arrays."""

from pathlib import Path
from typing import ClassVar

import numpy as np
from gymnasium import spaces

from tests.teams.games import Mappo, Tuples


class MultiAgentEnv:
    """As in EPyMARL, what a subclass leaves out raises."""

    def get_env_info(self):
        return {"n_agents": self.n_agents, "episode_limit": self.episode_limit}

    def get_avail_actions(self):
        return [self.get_avail_agent_actions(agent) for agent in range(self.n_agents)]

    def render(self):
        raise NotImplementedError

    def close(self):
        raise NotImplementedError

    def seed(self, seed=None):
        raise NotImplementedError

    def get_state(self):
        raise NotImplementedError


class Battle(MultiAgentEnv):
    """PyMARL's form. Each step pays 3, agent 0 dies in step 2, and step 4 ends it. All see the step's number plus 1."""

    n_agents = 2
    episode_limit = 4

    def __init__(self, ending=None, dead=(1, 0, 0), spoil=None):
        self.ending, self.dead, self.spoil = ending or {}, dead, spoil

    def reset(self):
        self.t = 0
        return self.get_obs(), self.get_state()

    def seed(self):
        return 7

    def get_obs(self):
        return [[self.t + 1]] * 2

    def get_state(self):
        return np.array([10 + self.t, 0])

    def get_avail_agent_actions(self, agent):
        return self.dead if agent == 0 and self.t >= 2 else [0, 1, 1]

    def step(self, actions):
        for agent, action in enumerate(actions.detach().cpu().numpy()):
            assert self.get_avail_agent_actions(agent)[action] or (action == 0 and not any(self.dead))
        self.t += 1
        if self.spoil and self.t > 1:
            return self.spoil
        return 3, self.t == 4, self.ending if self.t == 4 else {}


class WrappedBattle(Battle):
    """EPyMARL's form. As in its wrapper of SMAC, a seed for `reset` goes to a method that takes none."""

    def __init__(self, seed, common_reward, reward_scalarisation, truncates=False):
        super().__init__()
        assert isinstance(seed, int) and reward_scalarisation == "sum"
        self.common_reward, self.truncates = common_reward, truncates

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.seed(seed)
        return super().reset()[0], {}

    def step(self, actions):
        reward, is_over, info = super().step(actions)
        reward = reward if self.common_reward else [1, 2]
        return self.get_obs(), reward, is_over and not self.truncates, is_over and self.truncates, info


class Signals(MultiAgentEnv):
    """For five steps, the team earns 1 if each of three agents repeats the signal that it sees."""

    n_agents = 3
    episode_limit = 5

    def reset(self, seed=None, options=None):
        self.random, self.t, self.score = np.random.default_rng(seed), 0, 0
        self.signals = self.random.integers(2, size=3)
        return self.get_obs(), {}

    def get_obs(self):
        return list(np.eye(2)[self.signals])

    def get_state(self):
        return self.signals

    def get_avail_agent_actions(self, agent):
        return [1, 1, 0]

    def step(self, actions):
        reward = float([action.item() for action in actions] == self.signals.tolist())
        self.signals, self.t, self.score = self.random.integers(2, size=3), self.t + 1, self.score + reward
        return self.get_obs(), reward, False, self.t == 5, {"battle_won": self.score == 5}


class DrawnSignals(Signals):
    def render(self):
        with Path("frames").open("a") as file:
            print(self.t, file=file)


class OneReward(Tuples):
    """Each step pays the team 3. Its masks come from a method."""

    def __init__(self, reward=3, **kwargs):
        super().__init__(**kwargs)
        self.reward = reward

    def action_masks(self):
        return self.masks

    def reset(self, *, seed=None, options=None):
        return super().reset()[0], {}

    def step(self, actions):
        obs, _, terminated, truncated, _ = super().step(actions)
        return self.spoiled(obs, self.reward, terminated, truncated, {})


class Arrays(Mappo):
    """The full form of mappo, with arrays for the observations and for the global state."""

    FORMS: ClassVar = {"tuple": tuple, "list": list}

    def __init__(self, form, **kwargs):
        super().__init__(**kwargs)
        self.form = self.FORMS[form]
        self.get_global_state = lambda: self.whole

    def rows(self):
        return np.array(self.obs) if len(set(map(len, self.obs))) == 1 else self.obs

    def reset(self, episode):
        _, *rest = super().reset(episode)
        return self.form((self.rows(), *rest))

    def step(self, actions):
        _, *rest = super().step(actions)
        return self.form((self.rows(), *rest))


class Plain:
    """The plain form of mappo. Agent i sees i and the step's number, and its action is its reward."""

    FORMS: ClassVar = {"tuple": tuple, "list": list, "array": np.array}
    action_space = spaces.Discrete(2)

    def __init__(self, form, agents):
        self.form, self.agents = self.FORMS[form], agents

    def look(self):
        return self.form([np.array([agent, self.t, 1.0]) for agent in range(self.agents)])

    def get_global_state(self):
        return np.array([self.t, 1.0])

    def reset(self):
        self.t = 0
        return self.look()

    def step(self, actions):
        self.t += 1
        return [self.look(), [[action] for action in actions], [self.t == 3] * self.agents, [{}] * self.agents]
