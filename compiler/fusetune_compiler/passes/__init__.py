"""Graph rewrites, one to a file."""
