"""The fused twin of the ActionSet seam."""
