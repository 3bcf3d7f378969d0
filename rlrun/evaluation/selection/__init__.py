"""Finding the best weights of a run: a shortlist from its evaluations, and a race where those cannot decide."""
