"""Searches of the design space: over a recipe's keys, and over a model's weight bits."""
