"""The global generators of `random`, NumPy and torch. rlrun never draws from them, but users' code often does."""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.random import mtrand


def seed_generators(seed: int) -> None:
    """`seed` must be below 2**32."""
    random.seed(seed)
    np.random.seed(seed)
    if torch := _torch_generator():
        torch.manual_seed(seed)


def generator_states() -> tuple[Any, ...]:
    """Return a value that changes whenever one of the generators is drawn from."""
    torch, numpy = _torch_generator(), np.random.get_state(legacy=False)
    return random.getstate(), numpy["state"]["key"].tobytes(), numpy["state"]["pos"], torch and _bytes_of(torch)


def have_moved_from(seed: int) -> bool:
    """Whether anything was drawn since `seed_generators(seed)`. This is quick, but it spoils their states."""
    found = _next_numbers()
    seed_generators(seed)
    return found != _next_numbers()


class OwnGenerators:
    """States for the global generators, which take their place between `install` and `save`."""

    def __init__(self) -> None:
        # Copying NumPy's state takes 50 µs, and exchanging its bit generator takes less than one. The exchange drops
        # a cached normal deviate, so it is made at every call, however the lanes are divided among workers.
        self._numpy, self._python, self._torch = np.random.MT19937(0), random.getstate(), None

    def install(self) -> None:
        mtrand.set_bit_generator(self._numpy)
        random.setstate(self._python)
        if self._torch is not None:
            _torch_generator().set_state(self._torch)

    def save(self) -> None:
        self._python, self._torch = random.getstate(), (torch := _torch_generator()) and torch.get_state()


@contextmanager
def keeping_generators(seed: int | None = None) -> Iterator[None]:
    """Undo whatever the block does to the generators. With `seed`, the block starts from that seed."""
    python, numpy, numpy_state = random.getstate(), mtrand.get_bit_generator(), np.random.get_state(legacy=False)
    torch_state = (torch := _torch_generator()) and torch.get_state()
    if seed is not None:
        mtrand.set_bit_generator(np.random.MT19937(0))  # The caller may have set another kind.
        seed_generators(seed)
    try:
        yield
    finally:
        random.setstate(python)
        mtrand.set_bit_generator(numpy)
        np.random.set_state(numpy_state)
        if torch:
            torch.set_state(torch_state)


def _next_numbers() -> tuple[Any, ...]:
    return random.random(), np.random.random(), (torch := _torch_generator()) and _bytes_of(torch)


def _torch_generator() -> Any:
    """A worker loads torch only if its environment does."""
    return getattr(sys.modules.get("torch"), "default_generator", None)


def _bytes_of(torch_generator: Any) -> Any:
    return torch_generator.get_state().numpy().tobytes()
