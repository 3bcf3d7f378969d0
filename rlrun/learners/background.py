"""`train.overlap`: rounds of updates run on a second thread while the environments step."""

import threading
from contextlib import nullcontext
from copy import deepcopy

import torch

from rlrun.errors import ConfigError
from rlrun.learners.learner import Learner, flatten_parameters
from rlrun.learners.users_modules import move_buffers, users_buffers
from rlrun.records import StateDict


class BackgroundLearning:
    """Keeps the actor's own copy of the network, which takes the learner's weights as each round starts.

    So the actor is always exactly one round behind, however fast either thread is. Call `wait` before touching the
    learner or writing to the replay. On a GPU, the rounds have a CUDA stream of their own.
    """

    def __init__(self, learner: Learner) -> None:
        if any(torso.draws for torso in learner.network.users_torsos):
            problem = "cannot apply to a torso that draws random numbers, as dropout does"
            raise ConfigError("train.overlap", f"{problem}: the environments use torch's generator at the same time")
        self._learner, self.network = learner, deepcopy(learner.network).requires_grad_(False)
        self.weights, device = flatten_parameters(self.network), learner.network.device
        self._buffers, self._learners_buffers = users_buffers(self.network), users_buffers(learner.network)
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None  # type: ignore[no-untyped-call]
        self._round: tuple[int, float, float] | None = None
        self._failure: BaseException | None = None
        # Plain locks hand over several times as fast as a queue. The first two are signals, and start taken.
        self._ordered, self._begun, self._busy = threading.Lock(), threading.Lock(), threading.Lock()
        self._ordered.acquire(), self._begun.acquire()
        self._thread = threading.Thread(
            target=self._serve, args=[torch.get_num_threads()], name="rlrun-learner", daemon=True
        )
        self._thread.start()

    @property
    def has_failed(self) -> bool:
        return self._failure is not None

    def learn(self, count: int, lr: float, beta: float) -> None:
        """Starts a round, and returns once the thread has begun it. Otherwise that would wait 5 ms for the GIL."""
        self.wait()
        self.weights.copy_(self._learner.weights)
        move_buffers(self._buffers, self._learners_buffers)
        if self._stream:
            self._stream.wait_stream(torch.cuda.current_stream(self._stream.device))
        self._round = count, lr, beta
        self._ordered.release()
        self._begun.acquire()

    def wait(self) -> None:
        """Returns once no round is running, and raises what the last one raised."""
        with self._busy:
            if self._failure:
                raise self._failure

    def catch_up(self) -> None:
        """Follows a change to the learner's network from outside: new scaling, or loaded weights."""
        self.network.load_arrays(self._learner.network.arrays())

    def state_dict(self) -> StateDict:
        buffers = {name: buffer.cpu().numpy() for name, buffer in self._buffers.items()}
        return {"weights": self.weights.cpu().numpy(), "buffers": buffers}

    def load_state_dict(self, state: StateDict | None) -> None:
        self.catch_up()
        if state:
            self.weights.copy_(torch.tensor(state["weights"]))
            for name, buffer in self._buffers.items():
                buffer.copy_(torch.tensor(state["buffers"][name]))

    def close(self) -> None:
        """Waits for the thread, since torch aborts if Python shuts down under it."""
        self._round = None
        if self._ordered.locked():
            self._ordered.release()
        self._thread.join()

    def _serve(self, threads: int) -> None:
        torch.set_num_threads(threads)  # OpenMP and MKL keep this number for each thread
        while self._ordered.acquire() and (ordered := self._round):
            with self._busy, torch.cuda.stream(self._stream) if self._stream else nullcontext():
                self._begun.release()
                try:
                    self._learner.learn(*ordered)
                    if self._stream:
                        self._stream.synchronize()
                except BaseException as error:
                    self._failure = error
