"""The noise for noisy layers. It is apart from them so that loading a policy does not import Numba."""

from functools import cache
from statistics import NormalDist

import numpy as np

from rlrun.kernels.compiled import Step, kernel, random_bits
from rlrun.records import Array

_LEVEL_BITS = 12  # a draw takes one of 4,096 equally likely quantiles of the normal distribution
_DRAWS_A_WORD = 64 // _LEVEL_BITS


def draw_noise(noise: Array, key: int, number: int) -> None:
    """Fills `noise` on the host and from a counter, so that a CUDA graph and a resume need no generator's state."""
    _fill(noise.reshape(-1), _signed_roots(), key, number)


def noise_step(noise: Array, key: int, number: Array) -> Step:
    """Gives `draw_noise` as a step, in which `number` is a variable."""
    return Step(_fill, (noise.reshape(-1), _signed_roots(), key, number))


@cache
def _signed_roots() -> Array:
    """Factorized noise is the signed root of a normal draw (Fortunato et al., 2018)."""
    levels = 1 << _LEVEL_BITS
    normal = np.array([NormalDist().inv_cdf((level + 0.5) / levels) for level in range(levels)])
    return np.asarray(np.copysign(np.sqrt(np.abs(normal)), normal), np.float32)


@kernel
def _fill(noise: Array, levels: Array, key: int, number: int) -> None:
    stream = random_bits(key, number)
    for first in range(0, len(noise), _DRAWS_A_WORD):
        bits = random_bits(stream, first)
        for index in range(first, first + _DRAWS_A_WORD):
            if index < len(noise):
                noise[index] = levels[bits & np.uint64(len(levels) - 1)]
            bits >>= np.uint64(_LEVEL_BITS)
