"""Decides whether a kernel, or a whole rewritten module, computes what stock XLA does."""
