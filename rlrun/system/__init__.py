"""Files, processes, signals, clusters and the global random generators."""
