"""Warns when a team's reward is the sum of copies of one reward."""

from rlrun.acting.returns import RewardCopies
from rlrun.training.hooks.base import Hook, RunContext, Timer


class TeamRewardHook(Hook):
    """Warns at most once for each command."""

    uses_learner = False

    def __init__(self, context: RunContext, copies: RewardCopies) -> None:
        super().__init__(Timer(2000))
        self._context = context
        self._copies = copies

    def run(self) -> None:
        if warning := self._copies.warning():
            self._context.warn(warning)
            self._copies.is_possible = False  # The source stops comparing the rewards.

    def finish(self) -> None:
        self.run()
