"""Returns and priorities over sequences, `[time steps, entries, ...]`.

`learners/fused/sequences.py` computes the same in compiled form. Change both together.
"""

import torch
from torch import Tensor

SHARE_OF_LARGEST = 0.9


def returns(reward: Tensor, discount: Tensor, trace: Tensor, next_value: Tensor, n_step: int | None = None) -> Tensor:
    """Gives `G[t] = reward[t] + discount[t] * ((1 - trace[t]) * next_value[t] + trace[t] * G[t + 1])`.

    With λ as the trace, that is the return of Peng's Q(λ) (Peng and Williams, 1996). The last step's trace must be 0.
    With `n_step`, each return bootstraps after that many steps at the latest. `next_value` also has an axis of samples.
    """
    reward, discount, trace = (field.unsqueeze(2) for field in (reward, discount, trace))
    own = reward + discount * (1 - trace) * next_value
    factor = discount * trace
    if n_step is not None:
        total = torch.addcmul(reward, discount, next_value)
        for _ in range(min(n_step, len(total)) - 1):
            total = torch.addcmul(own, factor, total.roll(-1, 0))
        return total
    # Each round doubles the steps that `own` sums, so a long sequence takes few operations.
    for power in range((len(own) - 1).bit_length()):
        own = torch.addcmul(own, factor, own.roll(-(1 << power), 0))
        factor = factor * factor.roll(-(1 << power), 0)
    return own


def priorities(errors: Tensor, is_learned: Tensor) -> Tensor:
    """Mixes each sequence's largest error with its mean one (Kapturowski et al., 2019).

    Both arguments are `[time steps, sequences, reward groups]`.
    """
    sizes = errors.abs() * is_learned
    mean = sizes.sum(dim=(0, 2)) / is_learned.sum(dim=(0, 2)).clamp(min=1)
    return torch.lerp(mean, sizes.amax(dim=(0, 2)), SHARE_OF_LARGEST)
