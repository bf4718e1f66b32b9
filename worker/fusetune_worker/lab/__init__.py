"""What runs in the sandbox: everything that touches JAX, a submitted module or a generated kernel."""
