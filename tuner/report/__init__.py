"""What users read: progress, results, explanations and status."""
