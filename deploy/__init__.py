"""Running a network outside the engine: on Lava."""
