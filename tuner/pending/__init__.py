"""Turning recorded misses into work."""
