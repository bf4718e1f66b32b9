"""From a fusion to a tile program, for every back end."""
