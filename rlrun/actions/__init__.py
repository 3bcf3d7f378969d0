"""The ActionSet seam: exploring, choosing, gathering and decoding, for each form that actions can have."""
