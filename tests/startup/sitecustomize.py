"""Python imports this as it starts, in each process that a test starts with this folder on PYTHONPATH."""

import atexit
import gc

import no_curve

no_curve.install()

# Collections that walk all of torch's objects, while it loads and at the exit, are a third of a short command's time.
gc.set_threshold(50_000)
atexit.register(gc.freeze)
