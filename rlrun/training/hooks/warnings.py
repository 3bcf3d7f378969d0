"""Warnings that are checked for at intervals while a run trains."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rlrun.acting.returns import RewardCopies
from rlrun.training.agent import Agent
from rlrun.training.hooks.base import Hook, RunContext, Timer


@dataclass
class WarningHook(Hook):
    """Calls `check` each `steps` steps and at the end, until it gives a warning."""

    context: RunContext
    steps: int
    check: Callable[[], str | None]
    uses_learner: bool = True

    def __post_init__(self) -> None:
        self.timer = Timer(self.steps)

    def run(self) -> None:
        if self.timer.steps and (warning := self.check()):
            self.context.warn(warning)
            self.timer.steps = None

    def finish(self) -> None:
        self.run()


def team_reward_warning(copies: RewardCopies) -> str | None:
    if warning := copies.warning():
        copies.is_possible = False  # The source stops comparing the rewards.
    return warning


def code_range_warning(agent: Agent) -> str | None:
    return next(filter(None, map(_code_range_warning, agent.teams)), None)


def _code_range_warning(agent: Agent) -> str | None:
    """Searches the replay for category codes outside of their Box's bounds. Guessed codes have no bounds."""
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
            problem = f"{part.name} held {outside[entry]:g}, which is read as the nearest of its codes, {codes}"
            return f"{problem}; give its Box the true bounds, or set `network.categorical: false`"
    return None
