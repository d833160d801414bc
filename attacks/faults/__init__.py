"""Faults in a model's own weights and neurons: at random, by search, or set off by a trigger."""
