"""Attacks on events, frames and weights."""
