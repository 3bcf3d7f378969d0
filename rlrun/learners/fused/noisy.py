"""Noisy layers (Fortunato et al., 2018), the twin of the noise in `networks/dense.py`."""

import numpy as np

from rlrun.kernels.compiled import row_of, step_kernel
from rlrun.learners.fused.dense import Affine, affine, mean_weights
from rlrun.learners.fused.passes import Activations, Pass
from rlrun.learners.fused.products import floats
from rlrun.learners.fused.sparse import SparseInputs
from rlrun.networks.dense import Dense
from rlrun.records import Array


def noisy_affine(run: Pass, layer: Dense, source: Activations | SparseInputs, result: Activations) -> Activations:
    """Applies a layer with its columns of the pass's noise. It has a gradient only if all rows share the noise."""
    assert run.noise is not None
    into, out_of, run.noise = np.split(run.noise, [source.width, layer.noise_width], axis=1)
    mean, gradient = mean_weights(run, layer)
    sigma, sigma_gradient = (Affine.of(layer, flat) for flat in run.weights.views(layer.weight_sigma, layer.bias_sigma))
    if len(into) > 1:
        scaled = source.times(run, into) if isinstance(source, SparseInputs) else _times(run, source, into)
        added = affine(run, sigma, sigma_gradient, scaled, Activations.output(run.capacity, result.width))
        affine(run, mean, gradient, source, result)
        run.program.add(_add_product, result.values, result.values, added.values, out_of)
        return result

    def perturb(total: Affine, base: Affine, factor: Affine) -> None:
        matrices = (total.weight, base.weight, factor.weight)
        if layer.is_transposed:
            run.program.add(_perturb, *(matrix.T for matrix in matrices), out_of[0], into[0])
        else:
            run.program.add(_perturb, *matrices, into[0], out_of[0])
        run.program.add(_add_product, total.bias[None], base.bias[None], factor.bias[None], out_of)

    # Shared noise goes into the weights once, and the layer is then a plain one.
    size = (source.width + 1) * result.width
    perturb(weights := Affine.of(layer, floats(size)), mean, sigma)
    run.tape.append(lambda: perturb(sigma_gradient, Affine.of(layer, floats(size)), gradient))
    return affine(run, weights, gradient, source, result)


def _times(run: Pass, source: Activations, factors: Array) -> Activations:
    scaled = Activations.hidden(run.capacity, source.width, is_input=True)
    run.program.add(_add_product, scaled.values, _zeros_like(scaled.values), source.values, factors)
    return scaled


def _zeros_like(matrix: Array) -> Array:
    return np.broadcast_to(floats(matrix.shape[1]), matrix.shape)


@step_kernel
def _perturb(total: Array, base: Array, factor: Array, row_noise: Array, column_noise: Array) -> None:
    for row in range(len(total)):
        totals, bases, factors = row_of(total, row), row_of(base, row), row_of(factor, row)
        noise = row_noise[row]
        for column in range(len(totals)):
            totals[column] = bases[column] + factors[column] * noise * column_noise[column]


@step_kernel
def _add_product(total: Array, base: Array, left: Array, right: Array) -> None:
    for row in range(len(total)):
        totals, bases, lefts, rights = row_of(total, row), row_of(base, row), row_of(left, row), row_of(right, row)
        for column in range(len(totals)):
            totals[column] = bases[column] + lefts[column] * rights[column]
