"""Finds the fused twin of a network's kind of value."""

from rlrun.learners.fused.values.categorical import FusedCategorical
from rlrun.learners.fused.values.kind import FusedKind
from rlrun.learners.fused.values.quantile import FusedQuantile
from rlrun.learners.fused.values.scalar import FusedScalar
from rlrun.networks.network import Network

_TWINS: dict[str, type[FusedKind]] = {"scalar": FusedScalar, "quantile": FusedQuantile, "categorical": FusedCategorical}


def fused_kind(network: Network) -> FusedKind:
    return _TWINS[network.config.head.type](network.kind)
