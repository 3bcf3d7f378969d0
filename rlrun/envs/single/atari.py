"""`api: atari`: ale-py's own vector environment, with its preprocessing but no stacking or reward clipping."""

import re
from contextlib import closing
from typing import Any

import gymnasium as gym
import numpy as np

from rlrun.config.schema import EnvConfig
from rlrun.envs.making.make import import_extra, registry_errors
from rlrun.envs.task import Task
from rlrun.envs.vector_env import VectorEnv, VectorEnvSetup
from rlrun.errors import ConfigError, blaming
from rlrun.spaces.actions import ActionSpec
from rlrun.spaces.observations import ObservationSpec, Part
from rlrun.spaces.task import TaskSpec

# These settings give whole games, raw scores and single frames. rlrun handles lives, stacks and clipping itself.
_FIXED = {
    "stack_num": 1,
    "reward_clipping": False,
    "episodic_life": False,
    "life_loss_info": False,
    "continuous": False,
    "batch_size": 0,
    "autoreset_mode": "SameStep",
}
_FROM_REGISTRY = ("game", "repeat_action_probability", "full_action_space")
_WHOLE_SCREEN = {"img_height": 210, "img_width": 160, "grayscale": False}
_FRAMES_PER_SECOND, _FRAME_LIMIT, _FRAME_SKIP = 60, 108_000, 4


def inspect_atari(config: EnvConfig, _: None, with_state: bool) -> Task:
    with closing(_open(config, 1)) as env:
        frame = Part((), env.single_observation_space.shape[1:], "uint8", is_frame=True, scale=1 / 255)
        spec = TaskSpec(ObservationSpec((frame,)), ActionSpec((int(env.single_action_space.n),), (0,)), masked=False)
    skip = config.kwargs.get("frameskip", _FRAME_SKIP)
    limit = config.max_episode_steps or config.kwargs.get("max_num_frames_per_episode", _FRAME_LIMIT) // skip
    return Task(config, spec, limit, True, render_modes=("rgb_array",), render_fps=_FRAMES_PER_SECOND / skip)


class AleVectorEnv(VectorEnv):
    """By default a lost life is terminal for learning, while the game and its score go on."""

    def __init__(self, task: Task, setup: VectorEnvSetup) -> None:
        super().__init__(task, setup)
        self._env = task.copies.add(lambda _: _open(task.config, self.count)).env
        # The vector form cannot draw, so a second one plays the same games in full size and colour.
        self._twin: Any = None
        if setup.render_mode:
            self._twin = task.copies.add(lambda _: _open(task.config, self.count, **_WHOLE_SCREEN)).env
        self._stored = task.spec.observation.parts[0].flat_rows
        self._episode_steps = np.zeros(self.count, np.int64)

    def restart(self, episodes: dict[int, int]) -> None:
        assert len(episodes) == self.count, "a vector form resets all of its lanes at once"
        seeds = np.array([self._seed_for(*pair) for pair in sorted(episodes.items())])
        with blaming(f"{self.task.config.name}'s reset"):
            obs, info = self._env.reset(seed=seeds)
        self.rollout.obs[0, :, 0] = self._stored(obs)
        self._lives = info["lives"]
        self._episode_steps[:] = 0
        if self._twin:
            self._screen = self._twin.reset(seed=seeds)[0]

    def step(self, t: int) -> None:
        rollout = self.rollout
        actions = self.rollout.action[t, :, 0]
        with blaming(f"{self.task.config.name}'s step"):
            obs, reward, terminated, truncated, info = self._env.step(actions)
        ended = rollout.episode_end[t] = terminated | truncated
        self._episode_steps += 1
        rollout.episode_step[t] = self._episode_steps
        rollout.reward[t, :, 0] = reward
        # In a lane whose game ended, `lives` already belongs to the next game.
        lost_life = (info["lives"] < self._lives) & self.task.config.life_loss_is_terminal
        rollout.terminal[t, :, 0] = np.where(ended, terminated, lost_life)
        rollout.obs[t + 1, :, 0] = self._stored(obs)
        self._lives = info["lives"]
        if self._twin:
            screen, *_, twins_info = self._twin.step(actions)
            self._screen = twins_info["final_obs"] if ended[0] else screen
        if ended.any():
            rollout.final_obs[t, ended, 0] = self._stored(info["final_obs"][ended])
            self._episode_steps[ended] = 0
            if self.before_reset:
                self.before_reset()

    def render(self) -> Any:
        return self._screen[0, 0]


def _open(config: EnvConfig, lanes: int, **extra: Any) -> Any:
    ale, roms = (import_extra(module, "atari", "env.api") for module in ("ale_py", "ale_py.roms"))
    for key in _FIXED.keys() & config.kwargs.keys():
        raise ConfigError(f"env.kwargs.{key}", "is set by rlrun; see network.frame_stack and the `clip` shaping term")
    with registry_errors(config):
        # A game named by its ROM has no sticky actions. One named by an id has those that the id is registered with.
        rom = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", config.name).lower()
        named = {"game": rom} if rom in roms.get_all_rom_ids() else gym.spec(config.name.rpartition(":")[2]).kwargs
        if "game" not in named:
            raise ConfigError("env.id", f"{config.name} is no Atari game; name one such as ALE/Pong-v5 or pong")
        settings: dict[str, Any] = {key: named[key] for key in _FROM_REGISTRY if key in named}
        settings |= config.kwargs | _FIXED | extra
        if config.max_episode_steps:
            settings["max_num_frames_per_episode"] = config.max_episode_steps * settings.get("frameskip", _FRAME_SKIP)
        return ale.AtariVectorEnv(num_envs=lanes, **settings)
