"""Suites of providers, timed against each other on the workers."""
