"""Connect, broadcast, run chunks, monitor. The only user of Dask."""
