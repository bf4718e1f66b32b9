"""The HTTP API. It stores modules and hands out results, and never parses either."""
