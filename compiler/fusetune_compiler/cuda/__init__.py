"""The CUDA back end: tile programs as Triton source, compiled to PTX that stock XLA launches."""
