"""What the command line shows in its help, without importing torch."""

PASSES = 15
LIMIT = 300.0  # seconds; max-autotune can take minutes over a whole model
