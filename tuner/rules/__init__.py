"""Other ways to compute an operator. Importing this package registers the built-in ones."""

from tunesmith.rules import convolution, distance, matmul, selection

__all__ = ["convolution", "distance", "matmul", "selection"]
