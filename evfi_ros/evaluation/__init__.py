"""Scores, and pictures that show them."""
