"""Learning from logged episodes: their rewards and scaling, the parts, and validation."""
