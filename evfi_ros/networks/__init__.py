"""The networks, as torch modules. Nothing outside this package needs torch to run a shipped model."""
