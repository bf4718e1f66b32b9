"""Takes jobs, and tunes their modules in sandboxes."""
