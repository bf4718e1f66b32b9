"""The job loop: it feeds the tuner from the queue, or from a local caller, and stores what comes back."""
