"""A policy as source code: the primitives that describe it, the layers made of them, and each language's template."""
