"""The copies of one environment: each is built when it is first needed, and all are closed together at the end."""

import os
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from functools import partial
from typing import Any

from rlrun.errors import CannotBuildError, RlrunError, UserCodeError, blaming
from rlrun.seeds import global_seed
from rlrun.system.generators import (
    OwnGenerators,
    generator_states,
    have_moved_from,
    keeping_generators,
    seed_generators,
)

Build = Callable[[str | None], Any]
"""Makes one copy for a render mode."""


def _nothing(render_mode: str | None) -> None:
    """The `Build` where there are no copies. It is no lambda, since a task is pickled for workers."""


class Copy:
    """One environment, `env`, with a working directory of its own and, among several lanes, own global generators.

    Call `reset` and `step` here and not on `env`. Until `Copies.stop_isolating`, both go through `call`.
    """

    env: Any

    def __init__(self, render_mode: str | None, generators: OwnGenerators | None) -> None:
        self.render_mode = render_mode
        self.generators = generators
        self.folder = os.getcwd()
        self.has_moved = self.has_drawn = False
        self.calls_taken = 0  # how many of the callbacks' calls this copy has had
        self.step: Callable[[Any], Any] = partial(self.call, lambda action: self.env.step(action))
        self.reset: Callable[[Callable[[], Any], int], Any] = partial(self.call, self._seeded)
        self._last_seed: int | None = None

    def call(self, method: Callable[..., Any], *args: Any) -> Any:
        """Call the environment's code in its own working directory and with its own generators."""
        if (outside := os.getcwd()) != self.folder:
            os.chdir(self.folder)
        if self.generators:
            self.generators.install()
        try:
            return method(*args)
        finally:
            if self.generators:
                self.generators.save()
            if (inside := os.getcwd()) != self.folder:
                self.folder = inside
                self.has_moved = True
            if inside != outside:
                os.chdir(outside)

    def probe(self, work: Callable[[], Any]) -> Any:
        """Do `work`, which resets the environment outside any episode, from a fixed seed."""
        with keeping_generators(0):
            result = self.reset(work, 0)
        self.forget_seed()
        return result

    def forget_seed(self) -> None:
        """Call this after reseeding the generators from outside, so that it does not count as a draw."""
        self._last_seed = None

    def look_for_draws(self) -> None:
        """Note whether the episode has drawn from the generators so far. The test changes their states."""
        self.has_drawn = self.has_drawn or (self._last_seed is not None and have_moved_from(self._last_seed))

    def _seeded(self, reset: Callable[[], Any], seed: int) -> Any:
        self.look_for_draws()
        self._last_seed = global_seed(seed)
        seed_generators(self._last_seed)
        return reset()


class Copies:
    """Owns the copies of an environment in this process. `lanes` is the run's `env.num_envs`.

    Every copy is built with the global generators seeded from `seed`, so that all get the same world. Each reset
    seeds them from the episode's seed, so that an episode can be played again.
    """

    has_closed_any = False
    """Whether this process has closed a copy. Some games cannot be built again after that."""

    def __init__(self, name: str = "", build: Build = _nothing, seed: int = 0, lanes: int = 1) -> None:
        self._name = name
        self._build = build
        self._seed = global_seed(seed)
        self._lanes = lanes
        self._copies: list[Copy] = []
        self._others: list[Copy] = []
        self._untouched: object = None

    @property
    def first(self) -> Copy:
        return self._copies[0] if self._copies else self.take(1)[0]

    def take(self, count: int) -> list[Copy]:
        """Return the first `count` copies, and build those that are missing."""
        while len(self._copies) < count:
            self._copies.append(self._new(self._build, None, OwnGenerators() if self._lanes > 1 else None))
        return self._copies[:count]

    def add(self, build: Build | None = None, render_mode: str | None = None) -> Copy:
        """Build something that is no lane's copy, such as a vector form or a copy that draws."""
        self._others.append(self._new(build or self._build, render_mode, None))
        return self._others[-1]

    @contextmanager
    def probing(self) -> Iterator[None]:
        """The block may play episodes that are none of the run's. It leaves the global generators as they were."""
        with keeping_generators(0):
            try:
                yield
            finally:
                for copy in self._copies:
                    copy.forget_seed()

    def needs_isolating(self) -> bool:
        """Whether a copy has changed the working directory, or has drawn from the global generators."""
        for copy in self._copies:
            with keeping_generators():
                if copy.generators:
                    copy.generators.install()
                with keeping_generators():
                    copy.look_for_draws()
        return any(copy.has_drawn or copy.has_moved for copy in self._copies)

    def stop_isolating(self) -> None:
        """Call the copies directly from now on. Should they draw after all, they share generators seeded once."""
        for copy in self._copies:
            copy.generators = None
            copy.step = getattr(copy.env, "step", copy.step)
            copy.reset = lambda reset, _: reset()
        seed_generators(global_seed(self._seed))
        self._untouched = generator_states()

    def has_drawn_unisolated(self) -> bool:
        """Whether anything has drawn from the generators since `stop_isolating`."""
        return self._untouched not in (None, generator_states())

    def close(self) -> list[str]:
        """Close every copy, whatever the others do. Returns what went wrong."""
        problems = []
        while self._others or self._copies:
            copy = (self._others or self._copies).pop()
            Copies.has_closed_any = True
            try:
                with keeping_generators(), blaming(f"{self._name}'s close"), chdir(copy.folder):
                    getattr(copy.env, "close", lambda: None)()
            except RlrunError as error:
                problems.append(str(error))
        return list(dict.fromkeys(problems))

    def _new(self, build: Build, render_mode: str | None, generators: OwnGenerators | None) -> Copy:
        copy = Copy(render_mode, None)
        try:
            with keeping_generators(self._seed):
                copy.env = copy.call(build, render_mode)
        except UserCodeError as error:
            hint = "; if only one copy can exist at a time, set env.num_envs: 1" * bool(generators and self._copies)
            raise CannotBuildError(f"{error}{hint}", Copies.has_closed_any) from error.__cause__
        copy.generators = generators
        return copy
