"""`fusetune.jit`. A warm start imports `wrapper`, `staging`, `closures`, `lookup` and `copies` only."""
