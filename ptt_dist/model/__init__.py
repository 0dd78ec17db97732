"""The RBM and its exact enumeration."""
