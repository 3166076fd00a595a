"""Generated scenes and simulated cameras. Needs no torch."""
