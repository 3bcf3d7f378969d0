"""When updates fall due. That depends on step counts alone, so how steps are cut into rollouts changes nothing."""

from rlrun.config.schema import Config
from rlrun.records import Counters
from rlrun.records.state import ScheduleState

# Rollouts are short, since a signal waits for the end of one. Under `train.overlap` they are longer, since the
# learner works only while one is collected.
MAX_ROLLOUT_LENGTH, MAX_OVERLAPPED_LENGTH = 256, 1024


class UpdateSchedule:
    """`gradient_steps` updates fall due at each multiple of `train_freq` steps after the warm-up."""

    def __init__(self, config: Config, counters: Counters) -> None:
        algorithm = config.algorithm
        self._counters = counters
        self._lanes = config.env.num_envs
        self._every = config.steps_a_round
        self._gradient_steps = config.updates_a_round
        # Until a lane has taken n steps, there may be no whole n-step transition.
        self._warm_up = max(config.learning_starts, (algorithm.resolved_n_step - 1) * self._lanes)
        self._learn_after = self._warm_up
        self.served = self._learn_after  # No further update falls due up to this step.
        longest = MAX_OVERLAPPED_LENGTH if config.train.overlap else MAX_ROLLOUT_LENGTH
        self.longest_rollout = min(-(-self._every // self._lanes), longest)

    # The next two run in every cycle of the loop, and a comparison is faster than a call of `min` or `max`.

    def rollout_length(self, limit: int, hook: int) -> int:
        """Gives the time steps to the next update, or to the step of a `limit` or a `hook` if that comes first."""
        steps = self._counters.steps
        until = steps - steps % self._every + self._every
        if limit < until or hook < until:
            until = min(limit, hook)
        length = -((steps - until) // self._lanes)
        return length if length < self.longest_rollout else self.longest_rollout

    def updates_due(self) -> int:
        """Gives the number of updates that fell due since `mark_served`."""
        rounds = self._counters.steps // self._every - self.served // self._every
        return rounds * self._gradient_steps if rounds > 0 else 0

    @property
    def has_begun(self) -> bool:
        """Whether an update has fallen due since the warm-up, so that the replay can be sampled."""
        return self._counters.steps // self._every > self._learn_after // self._every

    def mark_served(self) -> None:
        self.served = self._counters.steps

    def skip_due_updates(self) -> None:
        self.served = self._learn_after = self._counters.steps

    def warm_up_again(self) -> None:
        self.served = self._learn_after = self._counters.steps + self._warm_up

    def state_dict(self) -> ScheduleState:
        return {"learn_after": self._learn_after}

    def load_state_dict(self, state: ScheduleState) -> None:
        self._learn_after = state["learn_after"]
        self.served = max(self._counters.steps, self._learn_after)


class DatasetSchedule(UpdateSchedule):
    """A data set has nothing to wait for, so an update is always due, and each one counts as a step."""

    def updates_due(self) -> int:
        return 1

    def mark_served(self) -> None:
        self._counters.steps += 1
