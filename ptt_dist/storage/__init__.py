"""The run folder: the only code that writes Zarr."""
