"""Warns of category codes outside of their Box's bounds. Guessed codes are exempt, since the network reads any."""

import numpy as np

from rlrun.training.hooks.base import Hook, RunContext, Timer


class CodeRangeHook(Hook):
    """Searches the replay, and warns at most once for each command."""

    def __init__(self, context: RunContext) -> None:
        super().__init__(Timer(20_000))
        self._context = context

    def run(self) -> None:
        if self.timer.steps and (problem := self._first_problem()):
            self._context.warn(f"{problem}; give its Box the true bounds, or set `network.categorical: false`")
            self.timer.steps = None

    def finish(self) -> None:
        self.run()

    def _first_problem(self) -> str | None:
        agent = self._context.agent
        steps = agent.source.replay.stored_steps()
        acted = np.zeros((*steps.obs.shape[:2], 1), bool)
        acted[steps.slots, :, 0] = steps.alive
        for part, span in agent.learner.network.task.observation.spans():
            if not part.codes or part.guesses_codes:
                continue
            values = steps.obs[:, :, span].view(np.float32)
            firsts, sizes = np.array(part.first_codes), np.array(part.codes)
            least = values.min(axis=(0, 1), where=acted, initial=np.inf)
            greatest = values.max(axis=(0, 1), where=acted, initial=-np.inf)
            outside = np.where(least < firsts, least, np.where(greatest >= firsts + sizes, greatest, np.nan))
            for entry in np.flatnonzero(~np.isnan(outside) & (sizes > 0)):
                codes = f"{firsts[entry]} to {firsts[entry] + sizes[entry] - 1}"
                return f"{part.name} held {outside[entry]:g}, which is read as the nearest of its codes, {codes}"
        return None
