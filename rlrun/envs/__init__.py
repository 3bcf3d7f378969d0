"""Vector environments, which step copies of an environment together and write into a `Rollout`."""
