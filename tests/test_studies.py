"""The examples that rerun the thesis's experiments work, at a tiny size."""

import re
import runpy
from pathlib import Path

from PIL import Image

import snnkit


def run(example, arguments):
    runpy.run_path(str(Path(__file__).parents[1] / "examples" / example))["main"](arguments.split())


def test_the_study_of_cnet_finds_the_soft_reset_closer(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run("cnet_study.py", "--limit 100 --epochs 2 --dthir 2 --steps 8")
    soft, hard = map(float, re.findall(r"error (.*)%", capsys.readouterr().out))
    assert soft < hard
    assert Image.open("cnet_study.png").width > 1000


def test_gestures_go_through_frames_to_lava(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run("gesture_frames.py", "--train 11 --test 1 --epochs 1")
    assert re.search(r"simulated gestures.*Lava: 0 mismatches", capsys.readouterr().out, re.DOTALL)
    assert snnkit.load("gesture.h5").network.input_shape == (3, 32, 32)
