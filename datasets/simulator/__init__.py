"""A DVS simulator, and labelled scenes that stand in for DvsGesture, N-CARS and DET."""
