"""Image files, face stores, models and results. The only user of zarr."""
