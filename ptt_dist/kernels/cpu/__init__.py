"""The fast CPU backend: products and draws fused in Numba, on explicit vectors."""
