"""Taking back what was tuned."""
