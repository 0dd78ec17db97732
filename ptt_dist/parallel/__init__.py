"""Launchers, the grid of ranks, and the only calls to torch.distributed."""
