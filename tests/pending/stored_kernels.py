"""A library of kernels, for Triton's interpreter."""

import triton.language as tl

from tests.handwritten.kernels import listed


def _scale(source, target, factor, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + at, tl.load(source + at, at < n) * factor, at < n)


scale = listed(_scale, [16, 64])
