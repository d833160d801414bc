"""A DVS simulator, and labelled scenes that stand in for DvsGesture, N-CARS and DET."""

from snnkit.datasets.simulator.camera import Camera
from snnkit.datasets.simulator.cars import car
from snnkit.datasets.simulator.gestures import gesture
from snnkit.datasets.simulator.lanes import lane_image, lane_mask, lane_recording
from snnkit.datasets.simulator.scenes import simulated, write_simulated

__all__ = [
    "Camera",
    "car",
    "gesture",
    "lane_image",
    "lane_mask",
    "lane_recording",
    "simulated",
    "write_simulated",
]
