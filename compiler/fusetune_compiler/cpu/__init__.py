"""The CPU back end: tile programs as vectorised LLVM IR."""
