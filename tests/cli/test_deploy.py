import io
import json
import os
import signal
import struct
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from small_models import brightest_pixel, lit

import snnkit
from snnkit import encoding
from snnkit.cli import main
from snnkit.datasets.formats import read_recording, read_stream, write_recording
from snnkit.encoding import Framed, GradedImage
from snnkit.events import Recording, make_events
from snnkit.model import Model, PixelMask, Sum, Vote
from snnkit.model.fitting import fit_events, fit_image
from snnkit.model.streaming import decisions
from snnkit.network import Dense, Graded, Input, Network, Population


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def noise(seed=0, size=(8, 8), duration_us=100_000, count=600):
    x, y, t, p = np.random.default_rng(seed).integers(0, [*size, duration_us, 2], (count, 4)).T
    return Recording.of(make_events(x, y, t, p), size, 0, duration_us)


def linear(encoder, readout, weights=None, shape=(5,)):
    if weights is None:
        weights = np.random.default_rng(0).choice([-2, 2], (5, np.prod(encoder.shape)))
    populations = [
        Population("in", encoder.shape, Input(graded=encoder.sends_graded)),
        Population("out", shape, Graded(relu=False)),
    ]
    return Model(Network(populations, [Dense("in", "out", weights)]), encoder, readout)


def framed(spec):
    framer = encoding.parse(spec)
    return Framed.of(framer, GradedImage(framer.shape, 1, 255))


def run(line, **options):
    return CliRunner().invoke(main, f"deploy {line}", catch_exceptions=False, **options)


def lines(line, **options):
    result = run(f"{line} --json --backend engine", **options)
    assert result.exit_code == 0, result.output
    return [json.loads(text) for text in result.stdout.splitlines()]


@pytest.mark.parametrize("stride", [None, "3ms", "25ms"])
@pytest.mark.parametrize(
    ("spec", "readout", "start_us"),
    [
        ("steps=4,offset=41ms", Sum(), 41_000),
        ("steps=2,held=10,nearest=true,offset=40ms", Vote(), 39_500),
        ("steps=30,nearest=true", Sum(), -500),
    ],
)
def test_a_clip_gives_the_decision_of_predict(spec, readout, start_us, stride):
    model = linear(encoding.parse(f"bins:size=8x8,{spec}"), readout)
    clips = [noise(seed) for seed in range(8)]
    for index, clip in enumerate(clips):
        write_recording(f"{index}.dat", clip)
    made = decisions(model, ["."], stride=stride, filters="refractory:t=5ms")
    expected = model.predict([snnkit.filters.apply("refractory:t=5ms", clip) for clip in clips])
    assert len(set(expected)) > 1
    assert [d.value for d in made if d.start_us == start_us] == list(expected)


def test_frames_end_with_the_decision_of_predict():
    model = linear(framed("frames:size=8x8,window=20ms,overlap=2"), Sum())
    clips = [noise(seed) for seed in range(6)]
    for index, clip in enumerate(clips):
        write_recording(f"{index}.dat", clip)
    made = list(decisions(model, ["."]))
    assert [d.t_us for d in made[:3]] == [20_000, 30_000, 40_000]
    assert [d.value for d in made if d.whole] == list(model.predict(clips))


def test_lava_is_the_default_and_agrees_with_the_engine():
    write_recording("car.dat", noise(size=(120, 100), count=5000))
    result = run("carsnn-lite car.dat")
    expected = lines("carsnn-lite car.dat")
    assert [line["t_us"] for line in expected] == list(range(10_000, 100_001, 10_000))
    shown = [row.split()[1] for row in result.stdout.splitlines()[1:]]
    assert shown == [line["class_name"] for line in expected]
    assert "on lava" in result.stderr
    assert "x real time" in result.stderr


def test_images_get_a_line_each_until_a_bad_one():
    brightest_pixel().save("net.h5")
    np.savez("all.npz", x=lit([3, 1]))
    Image.fromarray(np.array([[0, 0, 200, 0]], np.uint8)).save("a.png")
    assert [line["label"] for line in lines("net.h5 all.npz a.png")] == [3, 1, 2]
    Path("b.png").write_text("no image")
    result = run("net.h5 a.png b.png --backend engine --json")
    assert (result.exit_code, json.loads(result.stdout)["label"]) == (1, 2)


class Trickle(io.BufferedIOBase):
    def __init__(self, parts):
        self.parts = iter(parts)

    def read1(self, size):
        return next(self.parts, b"")


@pytest.mark.filterwarnings("ignore:a.csv holds only events")
@pytest.mark.parametrize("name", ["a.csv", "a.dat", "a.raw"])
def test_a_pipe_reads_as_its_file_does_and_as_it_arrives(name):
    clip = noise()
    if name == "a.raw":
        words = (
            struct.pack("<2I", 8 << 28 | t >> 6, p << 28 | (t & 63) << 22 | x << 11 | y)
            for x, y, t, p in clip.events.tolist()
        )
        Path(name).write_bytes(b"% evt 2.0\n% end\n" + b"".join(words))
    else:
        write_recording(name, clip)
    data = Path(name).read_bytes()
    pipe = Trickle(data[at : at + 37] for at in range(0, len(data), 37))
    assert Recording.joined(read_stream(pipe, default_size=(8, 8))) == read_recording(name)
    assert [(a["t_us"], a["label"]) for a in lines("carsnn-lite -", input=data)] == [
        (a["t_us"], a["label"]) for a in lines(f"carsnn-lite {name}")
    ]
    pipe = Trickle(data[at : at + 37] for at in range(0, len(data), 37))
    next(decisions("carsnn-lite", [pipe], fit="corner"))
    assert len(list(pipe.parts)) * 37 > len(data) / 2


@pytest.mark.parametrize(
    ("line", "data", "cause"),
    [
        ("-", b"", "stdin: it is empty"),
        ("-", b"\0\1\2\3\4", "must be text, or DAT"),
        ("-", b"x,y,t_us,p\n1,1,5,1\n1,b,6,1\n", "line 3"),
        ("-", b"x,y,t_us,p\n500,1,5,1\n", "outside a sensor of 120 x 100"),
        ("-", b"% evt 2.0\n% end\n\0\0\0\x80\0", "cut short"),
        ("- --size 640x480", b"x,y,t_us,p\n1,1,5,1\n", "choose --fit"),
        ("- --filter mask", b"", "needs a window"),
        ("- --stride 0ms", b"", "1us or more"),
        ("- --masks out", b"", "finds lanes"),
        ("nothing.dat", b"", "No such file"),
        (".", b"", "holds no recordings"),
    ],
)
def test_bad_input_is_named(line, data, cause):
    result = run(f"carsnn-lite {line} --backend engine", input=data)
    assert result.exit_code == 1
    assert cause in result.stderr


@pytest.mark.parametrize(
    ("rule", "places"),
    [("scale", [(0, 0), (1, 1), (3, 1)]), ("centre", [(1, 1)]), ("corner", [(0, 0)])],
)
def test_events_and_images_are_fitted_alike(rule, places):
    events = make_events([0, 3, 7], [0, 2, 3], [0, 1, 2], 1)
    fitted = fit_events(Recording.of(events, (8, 4)), (4, 2), rule)
    assert fitted.events[["x", "y"]].tolist() == places
    image = np.zeros((4, 8), np.float32)
    image[events["y"], events["x"]] = 1
    assert list(zip(*np.nonzero(fit_image(image, (4, 2), rule).T), strict=True)) == places


@pytest.mark.skipif(os.name != "posix", reason="sends a signal")
def test_sigterm_ends_a_live_stream_and_keeps_its_masks():
    encoder = framed("det:size=64x40,top=15,bottom=10,resize=8x2,mask_size=8x2")
    linear(encoder, PixelMask(threshold=1), 2 * np.eye(16), (2, 8)).save("lane.h5")
    line = (
        "-m snnkit deploy lane.h5 - --size 64x40 --backend engine --masks m --overlay o.gif --json"
    )
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, *line.split()], bufsize=0, **pipes) as child:
        child.stdin.write(b"x,y,t_us,p\n4,20,0,1\n4,20,45000,1\n")
        mask = np.array(json.loads(child.stdout.readline())["mask"])
        child.terminate()
        assert child.wait(30) == 143
        assert child.stderr.read().splitlines()[-1] == b"Error: terminated"
    assert sorted(map(str, Path().iterdir())) == ["lane.h5", "m", "o.gif"]
    with Image.open("m/000000-stdin.png") as saved, Image.open("o.gif") as gif:
        assert np.array_equal(saved, 255 * mask)
        assert gif.n_frames == 1


def test_lanes_come_from_events_of_another_camera_and_from_images():
    encoder = framed("det:size=64x40,top=15,bottom=10,resize=8x2,mask_size=8x2")
    linear(encoder, PixelMask(threshold=1), 2 * np.eye(16), (2, 8)).save("lane.h5")
    y, frame = np.arange(36 * 3) % 36, np.arange(36 * 3) // 36
    events = make_events(4 + 16 * frame, y, 30_000 * frame, 1)
    write_recording("drive.dat", Recording.of(events, (64, 36), 0, 90_000))
    masks = np.array([a["mask"] for a in lines("lane.h5 drive.dat --masks m --overlay o.gif")])
    assert np.array_equal(masks, np.eye(8)[[0, 2, 4], None].repeat(2, axis=1))
    assert np.array_equal([Image.open(path) for path in sorted(Path("m").iterdir())], 255 * masks)
    with Image.open("o.gif") as gif:
        gif.seek(2)
        assert (gif.n_frames, gif.info["duration"]) == (3, 30)
        green = np.diff(np.asarray(gif.convert("RGB"), int)[..., :2])[..., 0] > 50
    assert green[150:300, 320:400].all()
    assert green.sum() == 150 * 80
    assert "stretched to fit" in run("lane.h5 drive.dat --backend engine").stderr

    image = np.zeros((40, 64), np.uint8)
    image[:, 20] = 85
    Image.fromarray(image).save("road.png")
    assert lines("lane.h5 road.png")[0]["mask"] == masks[1].tolist()


def test_memory_is_flat_along_a_stream():
    def peak(seconds):
        rows = (
            "".join(f"1,1,{second * 10**6 + t},1\n" for t in range(0, 10**6, 1000)).encode()
            for second in range(seconds)
        )
        tracemalloc.start()
        made = decisions(model, [Trickle(rows)], columns="x,y,t,p", time_unit="us")
        assert sum(1 for _ in made) == seconds
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    model = linear(encoding.parse("bins:size=8x8,steps=1,bin=1s"), Sum())
    peak(1)
    assert peak(100) < 1.5 * peak(10)


def state_and_parent(pid):
    try:
        state, parent = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[:2]
    except OSError:
        return "Z", 0
    return state, int(parent)


def is_running(pid):
    return state_and_parent(pid)[0] != "Z"


def descendants(pid):
    pids = (int(path.name) for path in Path("/proc").glob("[0-9]*"))
    children = [other for other in pids if state_and_parent(other)[1] == pid]
    return children + [below for child in children for below in descendants(child)]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("ending", "code"), [("interrupt", 130), ("closed pipe", 1)])
def test_an_early_end_leaves_nothing_running(ending, code):
    linear(encoding.parse("bins:size=8x8,steps=1,bin=10ms"), Sum()).save("net.h5")
    command = [sys.executable, "-m", "snnkit", "deploy", "net.h5", "-", "--json"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, bufsize=0, start_new_session=True, **pipes) as child:
        child.stdin.write(b"x,y,t_us,p\n1,1,0,1\n1,1,17000,1\n")
        assert json.loads(child.stdout.readline())["t_us"] == 10_000
        started = [child.pid, *descendants(child.pid)]
        assert len(started) > 2
        if ending == "interrupt":
            os.killpg(child.pid, signal.SIGINT)
        else:
            child.stdout.close()
            child.stdin.write(b"1,1,37000,1\n")
        assert child.wait(30) == code
        assert b"Traceback" not in child.stderr.read()
    deadline = time.monotonic() + 10
    while any(map(is_running, started)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(map(is_running, started))
