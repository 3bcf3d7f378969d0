"""A whole fully connected layer: its product, plain or noisy, and its norm."""

from rlrun.learners.fused.dense import affine, mean_weights
from rlrun.learners.fused.layer_norm import layer_norm
from rlrun.learners.fused.noisy import noisy_affine
from rlrun.learners.fused.passes import Activations, Pass
from rlrun.learners.fused.sparse import SparseInputs
from rlrun.networks.dense import Dense


def dense(
    run: Pass, layer: Dense, source: Activations | SparseInputs, result: Activations | None = None
) -> Activations:
    """The twin of `Dense.forward`."""
    result = result or Activations.hidden(run.capacity, len(layer.bias))
    if run.noise is None:
        return layer_norm(run, layer.norm, affine(run, *mean_weights(run, layer), source, result))
    return layer_norm(run, layer.norm, noisy_affine(run, layer, source, result))
