"""One value for each action, the twin of `values/scalar.py`."""

from rlrun.kernels.compiled import step_kernel
from rlrun.kernels.program import Program
from rlrun.learners.fused.passes import ONE, ZERO, Activations, Pass
from rlrun.learners.fused.values.kind import FusedKind, LossRows, add_means, backup, share_of_each
from rlrun.records import Array


class FusedScalar(FusedKind):
    def expected(self, run: Pass, outputs: Activations) -> Activations:
        return outputs

    def loss(self, program: Program, taken: Activations, next_value: Array, rows: LossRows, error: str) -> None:
        program.add(_td_loss, taken.delta.ravel(), taken.values.ravel(), next_value.ravel(), rows, error == "huber")


@step_kernel
def _td_loss(slopes: Array, taken: Array, next_value: Array, rows: LossRows, is_huber: bool) -> None:
    share = share_of_each(rows.is_valid)
    loss = q_total = 0.0
    for entry in range(len(taken)):
        slopes[entry] = ZERO
        if rows.is_valid[entry]:
            rows.errors[entry] = error = taken[entry] - backup(rows, entry, next_value[entry])
            slope = (-ONE if error < -ONE else ONE if error > ONE else error) if is_huber else error + error
            loss += rows.weight[entry] * (slope * (error - 0.5 * slope) if is_huber else error * error)
            q_total += taken[entry]
            slopes[entry] = rows.weight[entry] * slope * share
    add_means(rows, loss * share, q_total * share)
