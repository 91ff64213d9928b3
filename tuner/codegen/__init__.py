"""Choices about the code that Inductor generates: structures, launches, flex attention, pins."""
