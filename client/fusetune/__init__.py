"""Run XLA modules faster."""
