"""Python imports this as it starts, in each process that a test starts with this folder on PYTHONPATH."""

import no_curve

no_curve.install()
