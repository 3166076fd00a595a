"""Running a network: export, the engine cache, and one file for each backend."""
