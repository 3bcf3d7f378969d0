"""When updates fall due. It depends on step counts alone, so that how steps are cut into chunks changes nothing."""

from rlrun.config.schema import AlgorithmConfig

MAX_CHUNK_TICKS = 256


class Cadence:
    def __init__(self, algorithm: AlgorithmConfig, lanes: int) -> None:
        self._every, self._gradient_steps, self._lanes = algorithm.train_freq, algorithm.gradient_steps, lanes
        # Until a lane has taken n steps, there may be no whole n-step transition.
        self._warm_up = max(algorithm.learning_starts, (algorithm.window - 1) * lanes)
        self.learn_after = self._warm_up
        self.chunk_ticks = min(-(-self._every // lanes), MAX_CHUNK_TICKS)

    def warm_up_again(self, steps: int) -> None:
        self.learn_after = steps + self._warm_up

    def ticks_until_update(self, steps: int, at_most_until: int) -> int:
        to_go = min(self._every - steps % self._every, at_most_until - steps)
        return min(-(-to_go // self._lanes), self.chunk_ticks)

    def updates_due(self, steps_before: int, steps: int) -> int:
        if steps <= self.learn_after:
            return 0
        return (steps // self._every - max(steps_before, self.learn_after) // self._every) * self._gradient_steps
