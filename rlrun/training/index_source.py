"""Experience from a Discrete environment for a network of action ids: each rollout is stored as states and lists."""

from rlrun.acting.actor import Actor
from rlrun.acting.lists import ListedIndices
from rlrun.config.schema import Config
from rlrun.records import Rollout
from rlrun.replay.buffer import LiveReplay
from rlrun.spaces.task import TaskSpec
from rlrun.training.dataset_source import DatasetSource
from rlrun.training.env_source import EnvSource


class IndexSource(EnvSource):
    """`stored` is the rollout that the replay was built for, and that `listed` writes into."""

    def __init__(
        self,
        config: Config,
        actor: Actor,
        replay: LiveReplay,
        logs: DatasetSource | None,
        listed: ListedIndices,
        stored: Rollout,
    ) -> None:
        super().__init__(config, actor, replay, logs)
        self.spec, self._listed, self._stored, store = listed.task, listed, stored, self._store
        self._store = lambda rollout: store(listed.convert(rollout, stored))

    def require_fitting(self, trained: TaskSpec, key: str) -> None:
        self.spec.require_id_weights(trained, key, self.task.config.name)

    def _begin_in_replay(self, restarted: list[int], lanes: list[int]) -> None:
        played, stored = self.envs.rollout.first(0), self._stored.first(0)
        self._listed.write(played.obs, played.legal, stored.obs, stored.legal)
        self.replay.begin_episodes(self._stored, lanes)
