"""The data that crosses a boundary: HTTP bodies, configs, targets and settings."""
