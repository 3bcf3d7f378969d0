"""Chooses the kind of value that `network.head` names."""

from rlrun.config.schema import HeadChoice
from rlrun.values.categorical import Categorical
from rlrun.values.kind import ValueKind
from rlrun.values.quantile import Quantile
from rlrun.values.scalar import Scalar


def value_kind(head: HeadChoice) -> ValueKind:
    match head.type:
        case "scalar":
            return Scalar()
        case "quantile":
            return Quantile(head.atoms)
        case "categorical":
            return Categorical(head.atoms)
