"""The kinds of value that a network can predict for an action. `learners/fused/values/` has their compiled twins."""
