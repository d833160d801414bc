import re
from pathlib import Path

import numpy as np
import pytest

from snnkit.encoding import ENCODERS, FRAMERS, PRESETS, parse, spell
from snnkit.errors import OptionError
from snnkit.events import Recording, make_events
from snnkit.model import file


@pytest.mark.parametrize(
    ("name", "frames", "channels"),
    [
        ("d1", 50, 6),
        ("d2", 50, 3),
        ("d3", 20, 3),
        ("d4", 13, 3),
        ("d5", 10, 3),
        ("d6", 30, 1),
        ("d7", 25, 3),
        ("d8", 19, 3),
    ],
)
def test_gesture_presets_cut_three_seconds_as_the_thesis_does(name, frames, channels):
    framer = parse(name)
    recording = Recording.of(make_events(127, 4, [0, 2_999_999], 1), (128, 128))
    made = framer(framer.windows(recording))
    assert made.shape == (frames, channels, 32, 32)
    assert made[0, 0, 1, 31] == 1


@pytest.mark.parametrize(("side", "seen"), [(50, 1), (100, 2), (128, 3)])
def test_ncars_windows_start_at_the_top_left(side, seen):
    encoder = parse(f"ncars-{side}")
    spikes = encoder(encoder.windows(make_events([49, 50, 119], [0, 99, 0], [0, 499, 500], 0)))
    assert spikes.shape == (10, 20, 2, side, side)
    assert spikes.sum() == 20 * seen
    assert spikes[0, :, 0, 0, 49].all()


def test_settings_change_a_preset_and_the_data_gives_the_sensor():
    framer = parse("D8:polarity=split,attention=64x64", (346, 260))
    assert (framer.shape, framer.sensor, framer.window_us) == ((6, 32, 32), (346, 260), 300_000)
    assert parse("d8:size=64x64", (346, 260)).sensor == (64, 64)
    assert parse("d8:events=5000").window_us is None
    assert parse("ncars-50:resize=25x25", (1280, 720)).sensor == (120, 100)


@pytest.mark.parametrize("spec", [*PRESETS, "det", "counts:steps=3,offset=4ms", "frames:events=9"])
def test_a_spec_and_a_model_file_both_keep_every_setting(spec, tmp_path):
    stage = parse(spec, (128, 128))
    assert parse(spell(stage)) == stage
    file.write(tmp_path / "e.h5", stage, ENCODERS + FRAMERS)
    assert file.read(tmp_path / "e.h5", type(stage), ENCODERS + FRAMERS) == stage


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("d9", "no encoder 'd9'.*d8"),
        ("frames", "either a window"),
        ("frames:window=1ms,events=5", "either a window"),
        ("frames:window=300", "unit"),
        ("frames:window=0ms", "window_us must be"),
        ("d8:channels=0", "channels must be"),
        ("d8:overlap=-1", "overlap must be"),
        ("d8:polarity=both", "merge, split, signed"),
        ("d8:peak=-1", "peak must be"),
        ("d8:resize=256x32", "width of resize .* 1 to 128"),
        ("d8:attention=64x200", "height of attention"),
        ("d8:attention=64x64,crop=64x64", "cannot go with crop"),
        ("bins", "needs steps"),
        ("bins:steps=60000,size=8000x8000", "over 2..31"),
        ("bins:steps=1,shape=2x5x5", "give the shape"),
        ("det:top=700", "bottom must be"),
    ],
)
def test_a_bad_setting_is_named(spec, message):
    with pytest.raises(OptionError, match=message):
        parse(spec, (128, 128))


def test_an_empty_batch_has_the_right_shape():
    assert parse("d8")([]).shape == (0, 3, 32, 32)
    assert parse("ncars-50")([]).shape == (0, 20, 2, 50, 50)
    assert parse("det")(np.zeros((0, 800, 1280))).shape == (0, 1, 20, 80)


def test_the_manual_runs():
    page = (Path(__file__).parents[2] / "docs/encoders.md").read_text()
    blocks = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert blocks
    exec("".join(blocks), {})
    assert all(f"`{name}`" in page for name in PRESETS)
