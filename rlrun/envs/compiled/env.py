"""`rlrun.CompiledEnv`, and the random numbers of its functions."""

import traceback
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import gymnasium as gym
import numba
import numpy as np
from gymnasium import spaces

from rlrun.envs.compiled.functions import compile_function, interpreted
from rlrun.errors import ConfigError, UserCodeError, raised_by
from rlrun.kernels.compiled import kernel, random_unit
from rlrun.records import Array
from rlrun.spaces.actions import MASK_KEY

MAX_STATE_SIZE = 1 << 24
OUTCOME = numba.types.Tuple((numba.float64, numba.boolean))
_PARAMETERS = {
    "initial": ("state", "rng"),
    "transition": ("state", "action", "rng"),
    "observation": ("state", "obs"),
    "legal_actions": ("state", "mask"),
}


@kernel
def uniform(rng: Array) -> float:
    """Gives the episode's next random number in [0, 1). `rng` holds the episode's seed and the count of its draws."""
    rng[1] += np.uint64(1)
    return random_unit(rng[0], rng[1])


class Functions(NamedTuple):
    initial: Any
    transition: Any
    observation: Any
    legal_actions: Any


class CompiledEnv(gym.Env[Any, Any]):
    """An environment that trains without Python. docs/compiled.md describes its static methods.

    `state` holds this copy's numbers, for `render`.
    """

    state_size: int
    initial: Callable[[Array, Array], None]
    transition: Callable[[Array, Any, Array], tuple[float, bool]]
    observation: Callable[[Array, Array], None]
    legal_actions: Callable[[Array, Array], None] | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        functions = self.compiled
        key = int(self.np_random.integers(1 << 63)) if seed is None else seed % (1 << 64)
        self.state = np.zeros(self.state_size)
        self._rng = np.array([key, 0], np.uint64)
        return self._play(functions, self.state, self._rng, None)[1:]

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        (reward, terminated), obs, info = self._play(self.compiled, self.state, self._rng, self.as_action(action))
        return obs, reward, terminated, False, info

    @cached_property
    def compiled(self) -> Functions:
        _require_complete(self)
        state, rng = numba.float64[::1], numba.uint64[::1]
        action = numba.typeof(self.as_action(np.zeros(shape))) if (shape := self.action_space.shape) else numba.int64
        return Functions(
            compile_function(self.initial, numba.void(state, rng)),
            compile_function(self.transition, OUTCOME(state, action, rng)),
            compile_function(self.observation, numba.void(state, numba.typeof(self.empty_observation()))),
            self.legal_actions and compile_function(self.legal_actions, numba.void(state, numba.boolean[::1])),
        )

    def as_action(self, action: Any) -> Array:
        """Gives the array that `transition` takes: in a Box's own dtype, and else of int64."""
        space = self.action_space
        return np.array(action, space.dtype if isinstance(space, spaces.Box) else np.int64).reshape(space.shape or ())

    def empty_observation(self) -> Array:
        return np.zeros(self.observation_space.shape or 1, self.observation_space.dtype)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "compiled"}

    def play_interpreted(self, state: Array, rng: Array, action: Array | None) -> Any:
        """Repeats a step that failed, or with no action a reset, in Python. That gives the error its line.

        If nothing raises, it gives the observation.
        """
        functions = Functions._make(one and interpreted(one) for one in map(self.__getattribute__, Functions._fields))
        try:
            with np.errstate(divide="raise", invalid="raise"):
                return self._call(functions, state, rng, action)[1]
        except Exception as error:
            place = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename != __file__][-1]
            raise raised_by(f"{place.filename}, line {place.lineno}: {place.name}", error) from error

    def _play(self, functions: Functions, state: Array, rng: Array, action: Array | None) -> tuple[Any, Any, Any]:
        before = state.copy(), rng.copy()
        try:
            return self._call(functions, state, rng, action)
        except Exception:
            try:
                self.play_interpreted(*before, action)
            except UserCodeError as error:
                raise error.__cause__ or error from None
            raise

    def _call(self, functions: Functions, state: Array, rng: Array, action: Array | None) -> tuple[Any, Any, Any]:
        """Gives the outcome of a step or a reset, the observation and the info."""
        if action is None:
            outcome = functions.initial(state, rng)
        else:
            outcome = functions.transition(state, action if action.shape else action.item(), rng)
        functions.observation(state, obs := self.empty_observation())
        info = {}
        if isinstance(self.action_space, spaces.Discrete) and functions.legal_actions:
            mask = np.zeros(self.action_space.n, bool)
            if outcome and outcome[1]:
                mask[:] = True
            else:
                functions.legal_actions(state, mask)
            info[MASK_KEY] = mask.view(np.int8)
        return outcome, obs if self.observation_space.shape else obs[0], info


def _require_complete(env: CompiledEnv) -> None:
    def refuse_unless(is_met: object, problem: str) -> None:
        if not is_met:
            raise ConfigError("env.factory", f"{type(env).__name__} {problem}")

    size = getattr(env, "state_size", None)
    is_size = isinstance(size, int | np.integer) and 0 < size <= MAX_STATE_SIZE
    refuse_unless(is_size, f"needs a state_size from 1 to {MAX_STATE_SIZE:,}, the count of numbers in a copy's state")
    for name, parameters in _PARAMETERS.items():
        function = getattr(env, name, None)
        if function is not None or name != "legal_actions":
            code = getattr(getattr(function, "py_func", function), "__code__", None)
            is_static = code and not hasattr(function, "__self__") and code.co_argcount == len(parameters)
            refuse_unless(is_static, f"needs {name}({', '.join(parameters)}) as a @staticmethod")
    arrays = spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
    kinds = "Discrete, MultiDiscrete or MultiBinary"
    sees, does = getattr(env, "observation_space", None), getattr(env, "action_space", None)
    refuse_unless(isinstance(sees, spaces.Box | arrays), f"needs one Box, {kinds} as its observation_space")
    is_box = isinstance(does, spaces.Box) and does.shape
    refuse_unless(is_box or isinstance(does, arrays), f"needs one Box with an axis, {kinds} as its action_space")
    refuse_unless(
        isinstance(does, spaces.Discrete) or not env.legal_actions, "needs Discrete actions for legal_actions"
    )
