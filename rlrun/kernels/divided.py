"""A program whose large steps are cut into parts, one for each thread."""

from collections.abc import Iterator

from rlrun.kernels.compiled import step_kernel
from rlrun.kernels.program import Count, Program, variable
from rlrun.kernels.threads import Helpers
from rlrun.records import Array

_LEAST_NANOSECONDS = 4000  # of a part that is worth passing to another thread


class DividedProgram(Program):
    """The steps that a caller adds for each of `parts` or `row_parts` run side by side.

    Both take the rough `nanoseconds` of all parts together. `thread` is the one that steps are now added for.
    """

    def __init__(self, threads: int) -> None:
        super().__init__()
        self.helpers = Helpers(threads - 1) if threads > 1 else None
        self.thread = 0
        self._threads = threads

    def parts(self, size: int, unit: int, nanoseconds: int) -> Iterator[slice]:
        """Cuts a range at multiples of `unit`."""
        units = -(-size // unit)
        count = max(min(self._threads, size // unit, nanoseconds // _LEAST_NANOSECONDS), 1)
        for part in self._side_by_side(count):
            yield slice(part * units // count * unit, min((part + 1) * units // count * unit, size))

    def row_parts(self, rows: Count, learned_rows: Count | None, nanoseconds: int) -> Iterator[tuple[Count, Count]]:
        """Gives the start and the end of ranges that cover `rows`.

        The first `learned_rows` are cut by themselves, so that each stays on its core for the backward pass.
        """
        count = max(min(self._threads, nanoseconds // _LEAST_NANOSECONDS), 1)
        if count == 1:
            yield 0, rows
            return
        is_whole = learned_rows is None or learned_rows is rows or (isinstance(rows, int) and learned_rows == rows)
        for part in self._side_by_side(count):
            for whole in [(0, rows)] if is_whole else [(0, learned_rows), (learned_rows, rows)]:
                start, end = variable(), variable()
                self.add(_cut, start[None], end[None], *whole, part, count)
                yield start, end

    def _side_by_side(self, count: int) -> Iterator[int]:
        if count == 1 or not self.helpers:
            yield 0
            return
        outer = self.steps
        tables = []
        for thread in range(count):
            self.thread = thread
            self.steps = []
            yield thread
            tables.append(self.table())
        self.thread = 0
        self._kept += tables
        self.steps = outer
        outer.append(self.helpers.sharing_step(tables))


@step_kernel
def _cut(own_start: Array, own_end: Array, start: int, end: int, part: int, parts: int) -> None:
    own_start[0] = start + (end - start) * part // parts
    own_end[0] = start + (end - start) * (part + 1) // parts
