"""Measuring and predicting speed: what `bench`, `scale` and `plan` do."""
