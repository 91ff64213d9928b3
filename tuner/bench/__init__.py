"""Timing a suite's providers against each other, on the workers that tuning uses."""
