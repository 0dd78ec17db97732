"""Readers, alphabets, splits, summaries and generated data."""
