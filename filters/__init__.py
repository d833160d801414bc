"""Noise filters for event streams."""
