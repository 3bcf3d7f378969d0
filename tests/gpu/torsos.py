"""Torsos that do what matters on a GPU."""

import torch
from torch import nn


def torso(name, **kwargs):
    return {"type": f"tests.gpu.torsos:{name}", "kwargs": kwargs}


class Recurrent(nn.Module):
    """Reads an observation's values one after the other."""

    def __init__(self, observation_space, kind):
        super().__init__()
        self.layer = getattr(nn, kind)(1, 4, batch_first=True)

    def forward(self, obs):
        self.layer.flatten_parameters()
        return self.layer(obs.unsqueeze(2))[0][:, -1]


class Moving(nn.Linear):
    """Gives its weight new memory, at a time when building and trying the torso cannot see it."""

    def __init__(self, observation_space, how):
        super().__init__(4, 4)
        self.how = how

    def forward(self, obs):
        if self.how == "data" and len(obs) == 16:
            self.weight.data = self.weight.data.clamp(-1, 1)
        if self.how == "parameter" and len(obs) == 16 and not self.weight.requires_grad:
            self.weight = nn.Parameter(self.weight.clone(), requires_grad=False)
        if self.how == "acting" and len(obs) == 3:
            self.weight.data = self.weight.data.clone()
        if self.how == "in place" and self.training:
            with torch.no_grad():
                self.weight.copy_(self.weight.clamp(-1, 1))
        return super().forward(obs)
