"""Attacks that turn a recording into a recording."""
