"""One file per method, and the solvers they share. No I/O, no Dask."""
