"""The SQL record of runs, trials, decisions and plans. Nothing here imports torch."""
