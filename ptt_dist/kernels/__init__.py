"""Sweeps, energies and gradient statistics, behind one interface."""
