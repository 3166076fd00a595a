"""The networks, as torch modules. Nothing outside this room needs torch to run a shipped model."""
