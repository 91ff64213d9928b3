"""Decisions in the formats of other tools: written for them, and read as starting points."""
