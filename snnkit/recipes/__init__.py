"""Whole jobs, from data to a model."""
