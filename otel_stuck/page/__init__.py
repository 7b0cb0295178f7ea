"""The replay page: as one file, and served live."""
