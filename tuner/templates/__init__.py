"""Triton kernels of our own, for gaps that libraries and Inductor leave."""
