"""From a submitted module to kernels, and from kernels to a JAX function."""
