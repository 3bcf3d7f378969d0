"""Judging a policy by playing Ledger: `eval.scorer: examples.ledger.score:choosing`."""

from typing import Any

from examples.ledger import game


def mean_return(policy: Any, episodes: int, seed: int) -> float:
    return game.play(lambda state, actions: policy.act(state, actions=actions), episodes, seed)


def choosing(policy: Any) -> float:
    """Picks the best weights, on other deals than those that are logged or finally scored."""
    return mean_return(policy, 200, 1)
