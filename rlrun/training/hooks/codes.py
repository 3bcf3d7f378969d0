"""Warns of category codes outside of their Box's bounds. Where the codes are a guess, the network reads those too."""

import numpy as np

from rlrun.records import Notice
from rlrun.training.hooks.base import Hook, RunView


class CodeRangeHook(Hook):
    """Looks through the replay, and speaks once for each command."""

    every_steps: int | None = 20_000

    def run(self, view: RunView) -> None:
        steps = view.agent.source.replay.stored_steps()
        acted = np.zeros((*steps.obs.shape[:2], 1), bool)
        acted[steps.slots, :, 0] = steps.alive
        for part, span in view.agent.learner.network.task.observation.spans():
            if not (part.codes and self.every_steps) or part.guesses_codes:
                continue
            values, firsts, sizes = steps.obs[:, :, span].view(np.float32), np.array(part.first_codes), part.codes
            least = values.min(axis=(0, 1), where=acted, initial=np.inf)
            greatest = values.max(axis=(0, 1), where=acted, initial=-np.inf)
            outside = np.where(least < firsts, least, np.where(greatest >= firsts + sizes, greatest, np.nan))
            for entry in np.flatnonzero(~np.isnan(outside) & np.greater(sizes, 0))[:1]:
                built = f"{firsts[entry]} to {firsts[entry] + sizes[entry] - 1}"
                problem = f"{part.name} held {outside[entry]:g}, which is read as the nearest of its codes, {built}"
                remedy = "give its Box the true bounds, or set `network.categorical: false`"
                view.listener(Notice(f"{problem}; {remedy}", is_warning=True))
                self.every_steps = None

    def finish(self, view: RunView) -> None:
        self.run(view)
