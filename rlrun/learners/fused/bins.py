"""The values of continuous actions' bins, the twin of `BinCurves`."""

from functools import partial

import numpy as np

from rlrun.learners.fused.passes import Activations, Pass
from rlrun.networks.bins import BinCurves


def bin_curves(run: Pass, curves: BinCurves, terms: Activations, values: Activations, atoms: int) -> None:
    """Adds a product for each block, since the matrix is mostly zeros."""
    first_term = first_value = 0
    for block in curves.blocks:
        matrix = np.kron(block, np.eye(atoms, dtype=np.float32))
        own_terms = slice(first_term, first_term := first_term + matrix.shape[0])
        own_values = slice(first_value, first_value := first_value + matrix.shape[1])
        run.program.matmul(values.values[:, own_values], terms.values[:, own_terms], matrix, rows=run.rows)
        factors = (terms.delta[:, own_terms], values.delta[:, own_values], matrix.T.copy())
        run.tape.append(partial(run.program.matmul, *factors, rows=run.learned_rows))
