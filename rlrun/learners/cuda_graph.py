"""Runs a function of static buffers as one CUDA graph."""

import threading
from collections.abc import Callable

import torch

from rlrun.errors import UserCodeError
from rlrun.records import Listener, Notice

WARM_UP_CALLS = 3

# A capture begins by waiting for the whole device, which would spoil one under way on another thread.
_one_at_a_time = threading.Lock()


class Graphed:
    """Each call runs `work` exactly once: eagerly at first, then by replaying its capture.

    `work` must read and write tensors that stay in place, and never wait for the device.
    """

    def __init__(self, work: Callable[[], None], name: str, device: torch.device, listener: Listener) -> None:
        self._work, self._name, self._device, self._listener = work, name, device, listener
        self._warm_ups_left = WARM_UP_CALLS
        self._run = self._warm_up
        self.is_captured = False
        try:
            self._stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
        except RuntimeError as error:
            self._fall_back(error)

    def __call__(self) -> None:
        if self._warm_ups_left:
            with _one_at_a_time:
                self._run()
        else:
            self._run()

    def _warm_up(self) -> None:
        """Libraries set themselves up on first use, which a capture must not see. Torch asks for a side stream."""
        main = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(main)
        with torch.cuda.stream(self._stream):
            self._work()
        main.wait_stream(self._stream)
        self._warm_ups_left -= 1
        if not self._warm_ups_left:
            self._capture()

    def _capture(self) -> None:
        """Capturing computes nothing, so a failure leaves the weights as they were."""
        graph = torch.cuda.CUDAGraph()
        try:
            # The outer context gives the stream back even where ending the capture raises.
            capturing = torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local")
            with torch.cuda.stream(self._stream), capturing:
                self._work()
        except (RuntimeError, UserCodeError) as error:
            # A capture that fails can leave the generator marked as capturing, and dropout would then raise.
            generator = torch.cuda.default_generators[self._stream.device.index]
            generator.graphsafe_set_state(generator.clone_state())
            self._fall_back(error)
        else:
            self._run, self.is_captured = graph.replay, True

    def _fall_back(self, error: Exception) -> None:
        self._run, self._warm_ups_left = self._work, 0
        self._listener(Notice(f"{self._name} cannot be captured as a CUDA graph, and runs eagerly: {error}", True))
