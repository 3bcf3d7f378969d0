"""`train.overlap`: rounds of updates run on a second thread while the environments step."""

from copy import deepcopy
from functools import partial

import numpy as np
import torch

from rlrun.errors import ConfigError
from rlrun.learners.learner import Learner, flatten_parameters
from rlrun.learners.thread import LearnerThread
from rlrun.learners.users_modules import move_buffers, refuse_moved_weights, users_buffers
from rlrun.records.state import BackgroundState


class BackgroundLearning:
    """Keeps the actor's own copy of the network, which takes the learner's weights as each round starts.

    So the actor is always exactly one round behind, however fast either thread is. Call `wait` before touching the
    learner or writing to the replay.
    """

    def __init__(self, learner: Learner) -> None:
        if any(torso.draws for torso in learner.network.users_torsos):
            problem = "cannot apply to a torso that draws random numbers, as dropout does"
            raise ConfigError("train.overlap", f"{problem}: the environments use torch's generator at the same time")
        self._learner = learner
        self.network = deepcopy(learner.network).requires_grad_(False)
        self.weights = flatten_parameters(self.network)
        self._buffers = users_buffers(self.network)
        self._learners_buffers = users_buffers(learner.network)
        self._has_users_torso = bool(self.network.users_torsos)
        self._thread = LearnerThread(learner)
        # NumPy copies a small network several times as fast as torch does.
        self._take_weights = (
            partial(np.copyto, self.weights.numpy(), learner.weights.numpy())
            if self.weights.is_cpu
            else partial(self.weights.copy_, learner.weights)
        )

    @property
    def has_failed(self) -> bool:
        return self._thread.failure is not None

    def learn(self, count: int, lr: float, beta: float) -> None:
        """Starts a round. Call `wait` first."""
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
        """Copies the learner's network again, after it got new scaling or loaded weights."""
        self.network.load_arrays(self._learner.network.arrays())

    def state_dict(self) -> BackgroundState:
        buffers = {name: buffer.cpu().numpy() for name, buffer in self._buffers.items()}
        return {"weights": self.weights.cpu().numpy(), "buffers": buffers}

    def load_state_dict(self, state: BackgroundState | None) -> None:
        self.catch_up()
        if state:
            self.weights.copy_(torch.tensor(state["weights"]))
            for name, buffer in self._buffers.items():
                buffer.copy_(torch.tensor(state["buffers"][name]))

    def close(self) -> None:
        self._thread.close()
