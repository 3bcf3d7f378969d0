"""`env.ray`: workers on a Ray cluster. A command goes from `transport` through `driver` and `relay` to `node`."""
