"""Judging weights: by playing episodes, by exact returns, or from a data set; and watching or logging their play."""
