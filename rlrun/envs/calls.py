"""A callback's call of a method of the environment, in a form that a checkpoint can keep and a resume can repeat."""

import ast
import reprlib
from contextlib import chdir, suppress
from typing import Any, NamedTuple

import numpy as np

from rlrun.envs.making.copies import Copy
from rlrun.envs.making.make import find_method
from rlrun.errors import RunError, blaming
from rlrun.seeds import derive_key, global_seed
from rlrun.system.generators import keeping_generators


class EnvCall(NamedTuple):
    number: int  # A run's calls count from 0, and each copy takes each of them once.
    time_step: int  # The training copies had taken this many steps each.
    seed: int  # the run's
    method: str
    arguments: str  # `(args, kwargs)` as a Python literal, which unlike JSON keeps tuples and integer keys

    @classmethod
    def of(
        cls, number: int, time_step: int, seed: int, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> "EnvCall":
        if not isinstance(method, str) or method in ("reset", "step", "close"):
            raise RunError(f"call_envs takes the name of a method other than reset, step and close, and got {method!r}")
        with np.printoptions(legacy="1.25"):  # NumPy's numbers then print as Python's.
            arguments = repr((args, kwargs))
        with suppress(ValueError, SyntaxError):
            ast.literal_eval(arguments)
            return cls(number, time_step, seed, method, arguments)
        problem = (
            "a resume repeats the call, so it takes finite numbers, text, None, and lists, tuples and dicts of those"
        )
        raise RunError(f"call_envs({method!r}) got {reprlib.repr([*args, *kwargs.values()])}: {problem}")

    def __str__(self) -> str:
        args, kwargs = ast.literal_eval(self.arguments)
        listed = [*map(reprlib.repr, args), *(f"{name}={reprlib.repr(value)}" for name, value in kwargs.items())]
        return f"{self.method}({', '.join(listed)})"

    def make_on(self, copy: Copy, env_name: str) -> Any:
        """Calls the method on one copy. All copies get the same global seed, so they draw the same numbers."""
        if (method := find_method(copy.env, self.method)) is None:
            raise RunError(f"call_envs: {env_name} has no method named {self.method}")
        args, kwargs = ast.literal_eval(self.arguments)
        own_generators = keeping_generators(global_seed(derive_key(self.seed, "call", self.number)))
        with blaming(f"{env_name}'s {self.method}"), own_generators, chdir(copy.folder):
            return method(*args, **kwargs)
