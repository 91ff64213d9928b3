"""Applying stored plans at compile time. Nothing here times, or imports Ray, Optuna or pandas."""
