"""Runs a function of static buffers as one CUDA graph."""

import gc
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from rlrun.errors import UserCodeError
from rlrun.records import Listener, Notice

WARM_UP_CALLS = 3

# A replay may differ from the eager call by the sum of these three.
SHARE_OF_CHANGE = 0.02  # of the largest change in a tensor; bfloat16 rounds in steps of up to 0.008
SHARE_OF_VALUE = 1e-5  # of each value, for a change that is lost in float32's rounding
TIMES_NOISE = 10  # times the largest difference between two eager calls
# An output's change counts as at least this share of the largest output. It may be nothing but rounding, as the
# gradient of a bias before batch norm is.
SMALLEST_OUTPUT = 1e-3

# Lets one thread capture at a time. A capture first waits for the whole device, which would spoil another one.
_one_at_a_time = threading.Lock()


@dataclass(eq=False)
class Graphed:
    """Each call has the effect of one call of `work`: eagerly at first, then by replaying its capture.

    `work` must read and write tensors that stay in place, and never wait for the device. It overwrites `outputs`, and
    reads and changes `state`. If the first replay leaves other values in them than `work` does, the graph is dropped.
    """

    work: Callable[[], None]
    name: str
    outputs: dict[str, Tensor]
    state: dict[str, Tensor]
    device: torch.device
    listener: Listener

    def __post_init__(self) -> None:
        self._written = self.outputs | self.state
        self._warm_ups_left = WARM_UP_CALLS
        self._run = self._warm_up
        self._is_settled = False
        self.is_captured = False
        self._stream = torch.cuda.Stream(self.device)  # type: ignore[no-untyped-call]

    def __call__(self) -> None:
        if self._is_settled:
            self._run()
        else:
            with _one_at_a_time:
                self._run()

    def _warm_up(self) -> None:
        """Runs eagerly on a side stream, as torch asks, so that libraries set themselves up before the capture."""
        main = torch.cuda.current_stream(self.device)
        self._stream.wait_stream(main)
        with torch.cuda.stream(self._stream):
            self.work()
        main.wait_stream(self._stream)
        self._warm_ups_left -= 1
        if not self._warm_ups_left:
            self._capture()

    def _capture(self) -> None:
        """Records `work`. That computes nothing, so a failure leaves the weights as they were."""
        graph = torch.cuda.CUDAGraph()
        try:
            # The outer stream context gives the stream back even where ending the capture raises.
            capturing = torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local")
            with _without_garbage_collection(), torch.cuda.stream(self._stream), capturing:
                self.work()
        except (RuntimeError, UserCodeError) as error:
            # A capture that fails can leave the generator marked as capturing, and dropout would then raise.
            self._generator.graphsafe_set_state(self._generator.clone_state())
            self._fall_back(f"cannot be captured as a CUDA graph, and runs eagerly: {error}")
        else:
            self._run = lambda: self._check(graph.replay)

    def _check(self, replay: Callable[[], None]) -> None:
        """Runs the replay and `work` from one state, on inputs that the capture has not seen. Keeps `work`'s result."""
        for output in self.outputs.values():
            output.zero_()
        start = self._copies()
        random_state = self._generator.get_state()

        def result_of(run: Callable[[], None]) -> list[Tensor]:
            for tensor, value in zip(self._written.values(), start, strict=True):
                tensor.copy_(value)
            self._generator.set_state(random_state)
            run()
            return self._copies()

        replayed, eager, eager_again = map(result_of, (replay, self.work, self.work))
        least = SMALLEST_OUTPUT * max(map(_largest, self.outputs.values()), default=0)
        differing = [
            name
            for name, *values in zip(self._written, start, replayed, eager, eager_again, strict=True)
            if not _agrees(*values, least_change=least if name in self.outputs else 0)
        ]
        if differing:
            problem = f"as a CUDA graph gives other results than without one, first in {differing[0]}"
            self._fall_back(f"{problem}, so it runs eagerly; nothing from the graph was used")
        else:
            self._run = replay
            self._is_settled = self.is_captured = True

    @property
    def _generator(self) -> torch.Generator:
        generator: torch.Generator = torch.cuda.default_generators[self._stream.device.index]
        return generator

    def _copies(self) -> list[Tensor]:
        return [tensor.clone() for tensor in self._written.values()]

    def _fall_back(self, reason: str) -> None:
        self._run = self.work
        self._is_settled = True
        self.listener(Notice(f"{self.name} {reason}", is_warning=True))


def _agrees(start: Tensor, replayed: Tensor, eager: Tensor, eager_again: Tensor, *, least_change: float = 0) -> bool:
    """Whether a replay's result is within the rounding of a card whose kernels add in any order."""
    if not eager.is_floating_point():
        return torch.equal(replayed, eager) or not torch.equal(eager, eager_again)
    allowed = SHARE_OF_CHANGE * max(_largest(eager - start), least_change) + TIMES_NOISE * _largest(eager - eager_again)
    return torch.allclose(replayed, eager, rtol=SHARE_OF_VALUE, atol=allowed, equal_nan=True)


def _largest(values: Tensor) -> float:
    """Gives the largest finite magnitude."""
    return float(values.nan_to_num(0, 0, 0).abs().max()) if values.numel() else 0.0


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Pauses the collector, which could destroy an earlier run's graph and so make CUDA reject the capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    gc.freeze()  # Even a `gc.collect()` in a user's code leaves frozen objects alone.
    try:
        yield
    finally:
        gc.unfreeze()
        if was_enabled:
            gc.enable()
