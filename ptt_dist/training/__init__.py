"""The one training loop, its methods, the optimiser and the settings."""
