"""Wire decoders, the ring buffer, event sums and voxel grids."""
