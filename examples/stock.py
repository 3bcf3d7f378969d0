"""A shop with a torso, a metric and a curriculum of its own, to copy: `rlrun train configs/stock.yaml`.

Each day the shop orders 0 to 8 units of each product, which arrive the next day. A sale earns 3, a unit costs 1, and
keeping it overnight costs 0.3. At a demand of 4, ordering up to a level of 10 earns about 197 a product.
"""

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces

import rlrun

DAYS = 30


class Stock(gym.Env):
    def __init__(self, products: int = 3, demand: float = 4) -> None:
        self.products = products
        self.mean_demand = demand
        self.observation_space = spaces.Box(0, 100, (2 * products,), np.float32)  # units held, then units ordered
        self.action_space = spaces.MultiDiscrete([5] * products)

    def set_demand(self, demand: float) -> None:
        """Applies from the next month on."""
        self.mean_demand = demand

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.held = np.full(self.products, 5)
        self.ordered = np.zeros(self.products, int)
        self.demand = self.np_random.poisson(self.mean_demand, (DAYS, self.products))
        self.day = 0
        self.sold = 0
        return np.float32([*self.held, *self.ordered]), {}

    def step(self, action: np.ndarray) -> tuple:
        self.held = np.minimum(self.held + self.ordered, 40)
        self.ordered = 2 * np.asarray(action)
        sold = np.minimum(self.demand[self.day], self.held)
        self.held -= sold
        self.sold += sold.sum()
        self.day += 1
        profit = float(3 * sold.sum() - self.ordered.sum() - 0.3 * self.held.sum())
        fill_rate = self.sold / self.demand.sum()
        info = {"fill_rate": fill_rate, "is_success": fill_rate >= 0.9} if self.day == DAYS else {}
        return np.float32([*self.held, *self.ordered]), profit, False, self.day == DAYS, info


class PerProduct(torch.nn.Module):
    """The products follow the same rules, so one small network reads each product's two numbers."""

    def __init__(self, observation_space: spaces.Box, width: int = 16) -> None:
        super().__init__()
        self.products = observation_space.shape[0] // 2
        self.encode = torch.nn.Sequential(torch.nn.Linear(2, width), torch.nn.ReLU())

    def forward(self, obs: torch.Tensor) -> torch.Tensor:
        pairs = obs.reshape(-1, 2, self.products).transpose(1, 2) / 5 - 1
        return self.encode(pairs).flatten(1)


class RisingDemand(rlrun.Callback):
    """Moves on to the next demand once the policy serves enough of the present one."""

    def __init__(self, demands: list[float], fill_rate: float = 0.9) -> None:
        self.demands = demands
        self.fill_rate = fill_rate

    def on_evaluation(self, run, result: rlrun.EvalResult) -> None:
        if self.demands and result.info["fill_rate"] >= self.fill_rate:
            run.call_envs("set_demand", self.demands.pop(0))

    def state_dict(self) -> dict:
        return {"demands": self.demands}

    def load_state_dict(self, state: dict) -> None:
        self.demands = state["demands"]
