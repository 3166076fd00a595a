"""Making weights. Needs torch."""
