"""The agent of a run in which several sides learn."""

from dataclasses import asdict, dataclass, field
from typing import Any

import msgspec

from rlrun.records import Listener
from rlrun.records.state import SidesAgentState
from rlrun.training.agent import Agent
from rlrun.training.inherited import initial_weights
from rlrun.training.warm_start import Record, WarmStart


@dataclass
class SidesAgent(Agent):
    """Plays the episodes, and leaves learning to an ordinary agent for each side.

    Those share its counters and its schedule. `scaling` and `background` are the first side's.
    """

    sides: list[Agent] = field(default_factory=list)

    @property
    def teams(self) -> list[Agent]:
        return self.sides

    @property
    def is_whole(self) -> bool:
        return super().is_whole and all(side.is_whole for side in self.sides)

    def begin(self) -> None:
        for side in self.sides:
            side.begin()
        if init_from := self.config.train.init_from:
            saved = initial_weights(init_from)
            record = msgspec.convert(saved["record"], Record)
            is_whole = len(saved["task"].get("sides", ())) == len(self.sides)  # Else its return is of other sides.
            self.warm_start = WarmStart(record if is_whole else Record(record.steps))
        self.source.begin()

    def follow(self, warm_start: WarmStart) -> None:
        super().follow(warm_start)
        for side in self.sides:
            side.follow(warm_start)

    def learn(self, updates: int) -> None:
        self._is_learning = True
        for side in self.sides:
            side.learn(updates)
        self._is_learning = False

    def wait_for_learner(self) -> None:
        for side in self.sides:
            side.wait_for_learner()

    def state_dict(self) -> Any:
        assert self.env_source
        state: SidesAgentState = {
            "counters": asdict(self.counters),
            "warm_start": msgspec.to_builtins(self.warm_start),
            "arithmetic": self._arithmetic() if self._kept_its_arithmetic else "",
            "source": self.env_source.state_dict(),
            "sides": {str(index): side.state_dict() for index, side in enumerate(self.sides)},
        }
        return state

    def load_state_dict(self, state: Any, listener: Listener) -> None:
        self.source.require_same_as(state["source"])
        for index, side in enumerate(self.sides):
            side.load_state_dict(state["sides"][str(index)], listener)
        super().follow(msgspec.convert(state["warm_start"], WarmStart))
        self._kept_its_arithmetic = state["arithmetic"] == self._arithmetic() or not self.counters.steps
        self.source.load_state_dict(state["source"], listener)
        if state["source"]["replay"] is None:
            self.schedule.warm_up_again()
