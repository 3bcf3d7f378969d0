"""The former names of the replays with lists."""

from typing import Any

from rlrun.config.schema import Config
from rlrun.records import Rollout
from rlrun.replay import mixed
from rlrun.replay.buffer import LiveReplay
from rlrun.replay.dataset import DatasetReplay
from rlrun.spaces.id_lists import IdLists
from rlrun.spaces.inputs import InputLayout


class ListReplay(LiveReplay):
    def __init__(self, config: Config, example: Rollout, *rest: Any) -> None:
        LiveReplay.__init__(self, config, example, InputLayout(config.network.frame_stack), rest[-1])


class MixedReplay(mixed.MixedReplay, ListReplay):
    def __init__(self, config: Config, example: Rollout, lists: IdLists, logs: DatasetReplay) -> None:
        self._args = (config, example, InputLayout(config.network.frame_stack), lists, logs)
        mixed.MixedReplay.__init__(self, *self._args)
