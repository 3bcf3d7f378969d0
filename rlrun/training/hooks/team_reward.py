"""Warns when a team's reward is the sum of copies of one reward."""

from rlrun.acting.returns import RewardCopies
from rlrun.records import Notice
from rlrun.training.hooks.base import Hook, RunView


class TeamRewardHook(Hook):
    """Speaks once for each command."""

    def __init__(self, copies: RewardCopies) -> None:
        self._copies = copies
        self.every_steps = 2000

    def uses_learner(self, view: RunView) -> bool:
        return False

    def run(self, view: RunView) -> None:
        if self.every_steps and (warning := self._copies.warning()):
            view.listener(Notice(warning, is_warning=True))
            self.every_steps = None
            self._copies.is_possible = False  # The source stops watching.

    def finish(self, view: RunView) -> None:
        self.run(view)
