"""Our own zarr stores: faces, results and models, and what keeps them whole after a kill."""
