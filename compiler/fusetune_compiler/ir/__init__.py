"""The graph that every pass reads and writes."""
