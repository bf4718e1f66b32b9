"""The passes that cut a graph into fusions, and what they share."""
