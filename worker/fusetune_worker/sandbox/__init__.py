"""A child process that may crash, hang or bloat without harm to the worker."""
