"""The GPU backend: int8 tensor-core products fused with the draws, in Triton."""
