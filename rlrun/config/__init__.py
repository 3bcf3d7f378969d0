"""YAML and overrides in, a frozen config out."""
