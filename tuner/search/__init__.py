"""Choosing which variants to try."""
