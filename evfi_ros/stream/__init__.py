"""Which frames to make, and when."""
