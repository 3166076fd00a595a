"""Lining the two cameras up, in time and in space."""
