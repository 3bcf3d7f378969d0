"""`train.overlap`: rounds of updates run on a second thread while the environments step."""

import threading
from contextlib import nullcontext
from copy import deepcopy
from functools import partial

import numpy as np
import torch

from rlrun.errors import ConfigError
from rlrun.learners.fused.learner import FusedLearner
from rlrun.learners.fused.thread import FusedThread
from rlrun.learners.learner import Learner, flatten_parameters
from rlrun.learners.users_modules import move_buffers, refuse_moved_weights, users_buffers
from rlrun.records import StateDict


class BackgroundLearning:
    """Keeps the actor's own copy of the network, which takes the learner's weights as each round starts.

    So the actor is always exactly one round behind, however fast either thread is. Call `wait` before touching the
    learner or writing to the replay.
    """

    def __init__(self, learner: Learner) -> None:
        if any(torso.draws for torso in learner.network.users_torsos):
            problem = "cannot apply to a torso that draws random numbers, as dropout does"
            raise ConfigError("train.overlap", f"{problem}: the environments use torch's generator at the same time")
        self._learner, self.network = learner, deepcopy(learner.network).requires_grad_(False)
        self.weights = flatten_parameters(self.network)
        self._buffers, self._learners_buffers = users_buffers(self.network), users_buffers(learner.network)
        self._has_users_torso = bool(self.network.users_torsos)
        self._thread = FusedThread(learner) if isinstance(learner, FusedLearner) else PythonThread(learner)
        # NumPy copies a small network several times as fast as torch does.
        self._take_weights = (
            partial(np.copyto, self.weights.numpy(), learner.weights.numpy())
            if isinstance(learner, FusedLearner)
            else partial(self.weights.copy_, learner.weights)
        )

    @property
    def has_failed(self) -> bool:
        return self._thread.failure is not None

    def learn(self, count: int, lr: float, beta: float) -> None:
        """Starts a round. It follows a call of `wait`."""
        if self._has_users_torso:
            refuse_moved_weights(self.network, self.weights)
        self._take_weights()
        move_buffers(self._buffers, self._learners_buffers)
        self._thread.start(count, lr, beta)

    def wait(self) -> None:
        """Returns once no round is running, and raises what the last one raised."""
        self._thread.wait()
        if self._thread.failure:
            raise self._thread.failure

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
        self._thread.close()


class PythonThread:
    """Runs any learner's rounds. On a GPU, they have a CUDA stream of their own."""

    def __init__(self, learner: Learner) -> None:
        self._learner, device = learner, learner.network.device
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None  # type: ignore[no-untyped-call]
        self._round: tuple[int, float, float] | None = None
        self.failure: BaseException | None = None
        # Plain locks hand over several times as fast as a queue. The first two are signals, and start taken.
        self._ordered, self._begun, self._busy = threading.Lock(), threading.Lock(), threading.Lock()
        self._ordered.acquire(), self._begun.acquire()
        self._thread = threading.Thread(
            target=self._serve, args=[torch.get_num_threads()], name="rlrun-learner", daemon=True
        )
        self._thread.start()

    def start(self, count: int, lr: float, beta: float) -> None:
        """Returns once the thread has begun the round. Otherwise that would wait 5 ms for the GIL."""
        if self._stream:
            self._stream.wait_stream(torch.cuda.current_stream(self._stream.device))
        self._round = count, lr, beta
        self._ordered.release()
        self._begun.acquire()

    def wait(self) -> None:
        with self._busy:
            pass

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
                    self.failure = error
