"""Records some steps of lane 0, to find out later whether the same seeds and actions give the same steps again."""

from collections.abc import Callable
from hashlib import blake2b

from msgspec import Struct

from rlrun.envs.vector_env import VectorEnv
from rlrun.records import Array, Rollout


class Recording(Struct):
    """Steps from the start of the numbered episode on. `digests` covers the first observation, and then each step."""

    episode: int
    actions: list[list[int]]
    digests: list[str]

    @classmethod
    def begin(cls, episode: int, rollout: Rollout) -> "Recording":
        """Row 0 of the rollout must hold the episode's first observation."""
        return cls(episode, [], [_digest(rollout, 0)])

    def add(self, rollout: Rollout) -> None:
        """Append the rollout's first time step."""
        self.actions.append(rollout.action[0, 0].tolist())
        self.digests.append(_digest(rollout, 1))

    def repeats_in(self, envs: VectorEnv, between_steps: Callable[[], object] = lambda: None) -> bool:
        """Play the actions in a vector environment of one lane that has the recorded one's seed and stream."""
        envs.restart({0: self.episode})
        if _digest(envs.rollout, 0) != self.digests[0]:
            return False
        for action, digest in zip(self.actions, self.digests[1:], strict=True):
            between_steps()
            envs.rollout.action[0, 0] = action
            envs.step(0)
            if _digest(envs.rollout, 1) != digest:
                return False
        return True


def _digest(rollout: Rollout, row: int) -> str:
    """Hashes what lane 0 sees in this row. For row 1, it adds the rewards and flags of the step before."""
    seen: list[Array] = [field[row, 0] for field in (rollout.obs, rollout.legal, rollout.alive) if field is not None]
    if row:
        seen += [rollout.reward[0, 0], rollout.terminal[0, 0], rollout.episode_end[0, 0]]
    if row and rollout.episode_end[0, 0] and not rollout.terminal[0, 0].any():
        seen.append(rollout.final_obs[0, 0])
    return blake2b(b"".join(array.tobytes() for array in seen), digest_size=8).hexdigest()
