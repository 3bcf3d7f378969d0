"""Torsos as users write them, sound and faulty."""

import random
from typing import ClassVar

import numpy as np
import torch
from gymnasium import spaces
from torch import nn
from torch.utils._pytree import tree_leaves


def torso(name, **kwargs):
    return {"type": f"tests.networks.torsos:{name}", "kwargs": kwargs}


def flat(obs):
    return torch.cat([leaf.reshape(leaf.shape[0], -1) for leaf in tree_leaves(obs)], dim=1)


class Anything(nn.Module):
    """Takes any space. It has each kind of parameter and buffer that needs care, and changes its input in place."""

    def __init__(self, observation_space, dropout=0.0):
        super().__init__()
        self.first = nn.ModuleDict({"a/b": nn.LazyLinear(6)})
        self.frozen, self.unused, twice = nn.Linear(6, 6).requires_grad_(False), nn.Linear(1, 1), nn.Linear(6, 6)
        self.rest = nn.Sequential(nn.BatchNorm1d(6), twice, nn.Tanh(), nn.Dropout(dropout), twice)
        self.gain = nn.Parameter(torch.tensor(1 + random.random() * np.random.random()))
        self.register_buffer("limit", torch.tensor([torch.inf]))

    def forward(self, obs):
        for leaf in tree_leaves(obs):
            leaf /= 4
        return self.rest(self.frozen(self.first["a/b"](flat(obs)))).minimum(self.limit) * self.gain


class Spy(nn.Module):
    spaces: ClassVar = []
    calls: ClassVar = []

    def __init__(self, observation_space):
        super().__init__()
        self.spaces.append(observation_space)

    def forward(self, obs):
        self.calls.append((obs, self.training))
        return flat(obs)


class Embedded(nn.Embedding):
    def __init__(self, observation_space: spaces.Discrete):
        super().__init__(int(observation_space.n), 8)

    def forward(self, obs):
        return super().forward(obs.long())


class Faulty(nn.Module):
    def __init__(self, observation_space, fault):
        super().__init__()
        self.fault, self.layer, self.count = fault, nn.Linear(4, 4), 0
        self.register_buffer("mean", torch.zeros(4), persistent=fault != "unsaved buffer")
        self.loose, self.offset = [nn.Linear(4, 4)], torch.randn(4)
        self.extra = {
            "double": lambda: nn.Linear(1, 1).double(),
            "lazy": lambda: nn.LazyLinear(1),
            "sparse": lambda: nn.Embedding(2, 4, sparse=True),
        }.get(fault, nn.Identity)()

    def forward(self, obs):
        x, self.count = self.layer(obs), self.count + self.training
        if self.fault == "always counts" or (self.fault == "unsaved buffer" and self.training):
            self.mean += 1
        if self.fault == "new buffer" and self.training:
            self.mean = x.detach().mean(dim=0)
        return {
            "axes": lambda: x.unsqueeze(1),
            "squeezed": x.squeeze,
            "pair": lambda: (x, x),
            "raises": lambda: 1 / 0,
            "raises later": lambda: x / (1 / (len(x) != 16)),
            "in place": lambda: x.sigmoid().mul_(2),
            "list": lambda: self.loose[0](x),
            "loose tensor": lambda: x + self.offset,
            "always drops": lambda: nn.functional.dropout(x),
            "numpy": lambda: x + (np.random.random() if self.training else 0),
            "counter": lambda: x + self.count,
            "sparse": lambda: x + self.extra(torch.zeros(1).long()),
            "no statistics": lambda: x - x.mean(dim=0),
            "branches": lambda: x if x.sum().item() > 0 else x + 0,
        }.get(self.fault, lambda: x)()
