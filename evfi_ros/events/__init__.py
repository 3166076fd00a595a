"""Wire decoders, the ring buffer and voxel grids."""
