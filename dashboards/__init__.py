"""Frames, charts and pages. They read storage and nothing else."""
