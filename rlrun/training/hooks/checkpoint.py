"""Saves a checkpoint, and with it the best and the last weights."""

import math
from time import perf_counter

import msgspec

from rlrun.config.changes import fixed_settings
from rlrun.config.schema import Config, seconds
from rlrun.policy.weights import save_weights, snapshot
from rlrun.records import StateDict
from rlrun.store.checkpoints import save_checkpoint
from rlrun.training.hooks.base import Hook, RunView
from rlrun.training.hooks.warm_start import record_of

MAX_SAVING_SHARE = 0.05


class CheckpointHook(Hook):
    """Saves at the start and at intervals. `training/run.py` saves at the end, however the loop was left."""

    def __init__(self, config: Config) -> None:
        self._interval = math.inf if config.checkpoint.every is None else seconds(config.checkpoint.every)
        self.every_seconds = self._interval

    def start(self, view: RunView, state: StateDict | None) -> None:
        """Brings the folder's weights to this step. A new run also gets its first checkpoint."""
        (_save_weights if view.steps else save)(view)

    def run(self, view: RunView) -> None:
        if not view.limits.reached():
            started = perf_counter()
            view.clock.timed("checkpoint", save)(view)
            self.every_seconds = max(self._interval, (perf_counter() - started) / MAX_SAVING_SHARE)


def save(view: RunView) -> None:
    view.agent.learner.check_finite()
    hooks = {name: hook.state_dict(view) for name, hook in view.hooks.items()}
    due = [name for name, hook in view.hooks.items() if hook.next_due(view).step <= view.steps]
    state = {"agent": view.agent.state_dict(), "hooks": hooks, "due": due, "clock": view.clock.state_dict()}
    state["settings"] = fixed_settings(view.agent.config)
    save_checkpoint(view.folder.checkpoints, view.steps, state)
    _save_weights(view)


def _save_weights(view: RunView) -> None:
    last, now = snapshot(view.agent.learner.network), {"stage": view.agent.stage, "calls": view.agent.calls}
    now["network"] = last["network"]  # A resume may have been given the torso again, under another name.
    for is_last, weights in ((True, last), (False, view.best.weights or last)):
        record = {"record": msgspec.to_builtins(record_of(view, is_last))}
        save_weights(view.folder.weights(is_last), weights | now | record)
