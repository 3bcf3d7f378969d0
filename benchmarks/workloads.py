"""The work that every trainer is given. Imported in the rivals' environment too, so it needs nothing installed."""

from dataclasses import dataclass

EPSILON = 0.05
WARM_UP_STEPS = 256
LR = 1e-3
GAMMA = 0.99
GRAD_CLIP = 10.0
TD_LAMBDA = 0.65
# Turns off the defaults that make an update do more work.
PLAIN_AGENT = {
    "network": {"standardize": False, "layer_norm": False, "dueling": False},
    "algorithm": {"gamma": GAMMA, "n_step": 5, "loss": "huber", "target_sync_updates": 100, "weight_decay": 0},
}


@dataclass(frozen=True)
class Workload:
    env: str
    hidden: tuple[int, ...]
    batch: int
    updates: int  # for each `per_steps` steps
    per_steps: int
    sync_updates: int
    steps: int
    capacity: int = 100_000
    lanes: int = 1
    stepping: str = "each"
    prioritized: bool = False
    is_atari: bool = False
    rollout_steps: int | None = None  # for PQN, whose `updates` are then its epochs

    @property
    def total_updates(self) -> int:
        return (self.steps // self.per_steps - WARM_UP_STEPS // self.per_steps) * self.updates


WORKLOADS = {
    "small": Workload("CartPole-v1", (64, 64), 32, 1, 4, 2500, steps=14_000),
    "medium": Workload("CartPole-v1", (120, 84), 128, 1, 10, 50, steps=20_000),
    "wide": Workload("CartPole-v1", (256, 256), 64, 128, 256, 128, steps=6_144),
    "lake": Workload("FrozenLake8x8-v1", (256,), 256, 1, 1, 150, steps=4_000),
}
COMPILED = {
    "4 copies": Workload("CartPole-v1", (64, 64), 32, 1, 4, 250, 100_000, lanes=4, stepping="compiled"),
    "256 copies": Workload("CartPole-v1", (64, 64), 256, 1, 256, 50, 2_048_000, lanes=256, stepping="compiled"),
    "PQN": Workload(
        "CartPole-v1", (64, 64), 128, 2, 2048, 0, 2_048_000, lanes=32, stepping="compiled", rollout_steps=64
    ),
}
PONG = Workload("PongNoFrameskip-v4", (512,), 32, 1, 4, 250, steps=1_200, capacity=10_000, is_atari=True)
