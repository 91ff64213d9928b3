"""Triton kernels that people wrote: their spaces, their arguments, and their plans."""
