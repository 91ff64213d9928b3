"""The launch layer: block sizes and warps of the Triton kernels that Inductor generates."""
