"""One reader for each family of image formats. Each turns bytes into a `Picture`."""
