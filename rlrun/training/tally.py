"""How far a run has come."""

from collections.abc import Callable

from rlrun.records import Array


class Tally:
    """`steps` are in the unit of `train.steps`, and `count` is of episodes.

    `on_finished` gets the episodes played since the last `flush`: rows of step, lane, length, return and shaped return.
    """

    def __init__(self) -> None:
        self.steps = self.count = 0
        self.on_finished: Callable[[Array], None] = lambda rows: None

    @property
    def stage(self) -> int:
        """How far a curriculum has come."""
        return 0

    def flush(self) -> None:
        """A run that plays no episodes has none to hand over."""
