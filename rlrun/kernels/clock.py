"""`time.perf_counter_ns` for kernels."""

import sys
from typing import Any

from numba import types

from rlrun.kernels.compiled import inlined
from rlrun.records import Array

# Both functions write through their first argument, and need no global lock. The newer one ignores the second.
_NAME = "PyTime_PerfCounterRaw" if sys.version_info >= (3, 13) else "_PyTime_GetPerfCounterWithInfo"
_read_clock: Any = types.ExternalFunction(_NAME, types.intc(types.intp, types.intp))


@inlined
def nanoseconds(scratch: Array) -> Any:
    """`scratch` has room for one int64."""
    _read_clock(scratch.ctypes.data, 0)
    return scratch[0]
