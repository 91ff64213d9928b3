"""One tuning job: tasks, their search, confirmation of whole graphs, and publishing."""
