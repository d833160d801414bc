"""Attacks as `evaluate`, `attack` and `deploy` offer them."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from small_models import brightest_pixel

import snnkit
from snnkit import encoding, filters, parallel
from snnkit.attacks.attacker import Attacker
from snnkit.attacks.robustness import USUAL_ATTACKS
from snnkit.attacks.streams import StreamAttack
from snnkit.cli import main
from snnkit.datasets.formats.registry import WRITERS
from snnkit.encoding import Framed, GradedImage
from snnkit.events import Recording, make_events
from snnkit.model import Model, PixelMask, Sum
from snnkit.network import Dense, Graded, Input, Network, Population

pytestmark = pytest.mark.filterwarnings("ignore::snnkit.errors.SnnkitWarning")
BINS = "bins:size=8x8,steps=2,bin=2ms,offset=4ms"


def linear(encoder, weights, readout=None, shape=(2,), names=("left", "right")):
    populations = [
        Population("in", encoder.shape, Input(graded=encoder.sends_graded)),
        Population("out", shape, Graded(relu=False)),
    ]
    network = Network(populations, [Dense("in", "out", weights)])
    return Model(network, encoder, readout or Sum(), names)


def sides(spec):
    """A model that says which half of an 8 x 8 sensor is busier."""
    stage = encoding.parse(spec)
    if isinstance(stage, encoding.Framer):
        stage = Framed.of(stage, GradedImage(stage.shape, 1, 10))
    right = np.broadcast_to(np.arange(8) >= 4, stage.shape).ravel()
    return linear(stage, 2 * np.array([~right, right]))


def scene(side, seed=0, duration_us=10_000, count=40):
    rng = np.random.default_rng(seed)
    x, y, t, p = (rng.integers(top, size=count) for top in (4, 8, duration_us, 2))
    return Recording.of(make_events(x + 4 * side, y, t, p), (8, 8), 0, duration_us)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sides(BINS).save("bins.h5")
    for index in range(4):
        folder = Path("data", ("left", "right")[index % 2])
        folder.mkdir(parents=True, exist_ok=True)
        snnkit.write_recording(folder / f"{index}.dat", scene(index % 2, index))
    snnkit.write_recording("left.dat", scene(0))


def run(line, **options):
    return CliRunner().invoke(main, line, catch_exceptions=False, **options)


def answers(line, **options):
    result = run(f"{line} --json", **options)
    assert result.exit_code == 0, result.output
    return [json.loads(text) for text in result.stdout.splitlines()]


def test_evaluate_reports_what_the_attack_did_to_each_file():
    (plain,) = answers("evaluate bins.h5 data")
    (result,) = answers("evaluate bins.h5 data --attack query --filter baf --threat-model c")
    each = [
        snnkit.attack("bins.h5", path, "query", label=path.parent.name, filters="baf")
        for path in Path("data").glob("*/*")
    ]
    assert plain.keys() < result.keys()
    assert (result["threat_model"], result["accuracy"], result["success"]) == ("C", 0, 1)
    assert result["clean_accuracy"] == snnkit.evaluate("bins.h5", "data", filters="baf").accuracy
    for key in ("added", "removed", "moved"):
        assert result[key] == np.mean([getattr(one.changes, key) for one in each])
    assert result["queries"] == np.mean([one.queries for one in each])
    assert "clean accuracy" in run("evaluate bins.h5 data --attack frame").stdout


def test_workers_give_the_result_of_one_process(monkeypatch):
    alone = snnkit.evaluate("bins.h5", "data", attack="query:queries=30", filters="baf")
    monkeypatch.setattr(parallel.workers, "_WORTH_WORKERS_S", 0)
    monkeypatch.setenv("SNNKIT_THREADS", "2")
    assert snnkit.evaluate("bins.h5", "data", attack="query:queries=30", filters="baf") == alone


def test_plain_evaluate_loads_no_attack():
    code = "import snnkit, sys; snnkit.evaluate; assert 'snnkit.attacks' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_lava_decides_on_attacked_recordings_as_the_engine_does():
    model = snnkit.load("bins.h5")
    attacked = [snnkit.attack(model, scene(0), name).recording for name in USUAL_ATTACKS]
    assert np.array_equal(model.outputs(attacked, "lava"), model.outputs(attacked))
    on_lava, on_engine = (
        snnkit.evaluate(model, "data", attack="query", backend=name) for name in ("lava", "engine")
    )
    assert (on_lava.accuracy, on_lava.added) == (on_engine.accuracy, on_engine.added)


@pytest.mark.parametrize("suffix", WRITERS)
def test_the_saved_file_gives_the_reported_decision(suffix):
    # It opens with silence, which a format of bare events forgets: the bins would then slip.
    late = scene(0).between(4000, 10_000)
    snnkit.write_recording("late.dat", Recording(late.events, (8, 8), 0, 10_000))
    (result,) = answers(f"attack bins.h5 late.dat -o out{suffix} --attack query")
    saved = snnkit.read_recording(f"out{suffix}", default_size=(8, 8))
    assert (result["clean_class_name"], result["class_name"]) == ("left", "right")
    assert snnkit.load("bins.h5").predict([saved]).tolist() == [result["label"]]
    assert len(saved) == len(late) + result["added"] - result["removed"]


@pytest.mark.parametrize("spec", [BINS, "frames:size=8x8,window=5ms", "frames:size=8x8,events=20"])
def test_deploy_on_a_sample_agrees_with_the_attacked_file(spec):
    sides(spec).save("model.h5")
    options = "--attack query --filter refractory --seed 3"
    assert answers(f"attack model.h5 left.dat -o out.dat {options}")[0]["success"]
    direct = answers(f"deploy model.h5 left.dat --backend engine {options}")
    saved = answers("deploy model.h5 out.dat --backend engine --filter refractory")
    assert [line | {"input": "out.dat"} for line in direct] == saved


@pytest.mark.parametrize("spec", [BINS.replace("4ms", "5ms"), "frames:size=8x8,window=5ms"])
@pytest.mark.parametrize("stride", ["", "--stride 7ms"])
def test_deploy_attacks_every_window_of_a_pipe(spec, stride):
    sides(spec).save("model.h5")
    snnkit.write_recording("long.csv", scene(0, duration_us=41_000, count=200))
    line = f"deploy model.h5 - --backend engine {stride}"
    clean = answers(line, input=Path("long.csv").read_bytes())
    attacked = answers(f"{line} --attack query:queries=80", input=Path("long.csv").read_bytes())
    assert [(a["start_us"], a["t_us"]) for a in attacked] == [
        (a["start_us"], a["t_us"]) for a in clean
    ]
    assert {a["label"] for a in clean} == {0}
    assert {a["label"] for a in attacked} == {1}


@pytest.mark.parametrize("spec", [BINS.replace("4ms", "5ms"), "frames:size=8x8,events=20"])
def test_a_long_input_is_attacked_as_it_comes(spec):
    whole, read = scene(0, duration_us=30_000_000, count=30_000), []

    def chunks():
        for start_us in range(0, 200_000, 3000):
            read.append(start_us)
            yield whole.between(start_us, start_us + 3000)

    parts = []
    for part in StreamAttack(sides(spec), "frame:budget=0").stream(chunks(), None, True):
        assert read[-1] < part.stop_us + 6000
        parts.append(part)
    assert np.array_equal(Recording.joined(parts).events, whole.between(0, 201_000).events)


def test_a_lane_model_is_attacked_by_iou():
    framer = encoding.parse("det:size=64x40,top=15,bottom=10,resize=8x2,mask_size=8x2")
    encoder = Framed.of(framer, GradedImage(framer.shape, 1, 255))
    linear(encoder, 2 * np.eye(16), PixelMask(threshold=5, labels=framer), (2, 8), ()).save("l.h5")
    road = np.zeros((40, 64), np.uint8)
    road[:, 20] = 100
    for kind in ("images", "labels"):
        Path("det/test", kind).mkdir(parents=True)
        Image.fromarray(road).save(f"det/test/{kind}/0.png")
    (scored,) = answers("evaluate l.h5 det --attack frame")
    assert (scored["clean_iou"], scored["iou"], scored["success"]) == (1, 2 / 16, 1)

    image = "det/test/images/0.png"
    (result,) = answers(f"attack l.h5 {image} -o out.png --attack query --label {image}")
    (line,) = answers("deploy l.h5 out.png --backend engine")
    mask = np.array(line["mask"])
    assert result["iou"] == mask[:, 2].sum() / (mask.sum() + 2 - mask[:, 2].sum()) <= 0.5
    assert np.array_equal(np.asarray(Image.open("out.png"))[:15], road[:15])
    assert (
        answers(f"deploy l.h5 {image} --backend engine --attack query")[0]["mask"] == line["mask"]
    )

    frame, y = np.divmod(np.arange(120), 40)
    snnkit.write_recording(
        "drive.dat", Recording.of(make_events(20, y, 30_000 * frame, 1), (64, 40))
    )
    lines = answers("deploy l.h5 drive.dat --backend engine --attack frame --stride 20ms")
    assert all(np.all(line["mask"]) for line in lines)


def test_query_fools_the_shipped_model_in_the_window_that_it_reads():
    rng = np.random.default_rng(0)
    columns = (rng.integers(top, size=3000) for top in (60, 50, 100_000, 2))
    snnkit.write_recording("car.dat", Recording.of(make_events(*columns), (120, 100), 0, 100_000))
    line = "deploy carsnn-lite car.dat --backend engine"
    pairs = zip(answers(line), answers(f"{line} --attack query"), strict=True)
    assert [clean["t_us"] for clean, attacked in pairs if clean != attacked] == [50_000]


def test_an_imported_network_needs_only_an_encoder():
    assert run("export bins.h5 -o bare.nir").exit_code == 0
    assert "export --encoder" in run("evaluate bare.nir data --attack frame").stderr
    assert run(f"export bare.nir -o imported.h5 --encoder {BINS}").exit_code == 0
    assert answers("attack imported.h5 left.dat -o out.dat --attack query")[0]["success"]


def test_query_keeps_to_its_cap_and_to_the_time_that_is_read():
    clean = scene(0)
    before = clean.events.copy()
    for cap in (1, 5, 40):
        assert snnkit.attack("bins.h5", clean, f"query:queries={cap}").queries <= cap
    result = snnkit.attack("bins.h5", clean, "query", filters="stcf:k=3")
    assert result.success
    assert np.array_equal(clean.events, before)
    for span in ((0, 4000), (8000, 10_000)):
        assert result.recording.between(*span) == clean.between(*span)
    passed = filters.parse("stcf:k=3")(result.recording)
    assert snnkit.load("bins.h5").predict([passed])[0] != result.clean_decision
    assert Attacker.of("bins.h5", "query", "stcf:k=3")(clean) == result.recording


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("evaluate bins.h5 data --attack fram", "there is no attack 'fram'"),
        ("evaluate bins.h5 data --attack query:queries=0", "queries must be from 1"),
        ("evaluate bins.h5 data --threat-model C", "needs an attack"),
        ("deploy bins.h5 left.dat --threat-model C", "needs an attack"),
        ("evaluate images.h5 data --attack frame", "acts on events, but the model takes images"),
        ("deploy images.h5 left.dat --attack frame", "acts on events"),
        ("attack images.h5 left.dat -o out.dat --attack frame", "acts on events"),
        ("attack bins.h5 left.dat -o left.dat --attack frame", "one of the inputs"),
        ("attack bins.h5 left.dat -o bins.h5 --attack frame", "one of the inputs"),
        ("attack bins.h5 left.dat -o out.png --attack frame", "must end in one of"),
        ("attack bins.h5 none.dat -o out.dat --attack frame", "none.dat"),
        ("attack bins.h5 road.png -o out.dat --attack frame", "is an image"),
        ("attack bins.h5 left.dat -o out.dat --attack frame --label 2", "left, right, or 0 to 1"),
        ("attack bins.h5 left.dat -o out.dat --attack frame --size 9x9", "at most 8 x 8"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(line, cause):
    brightest_pixel().save("images.h5")
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    result = run(line)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert cause in result.stderr
    assert {path: path.read_bytes() for path in Path().glob("*.*")} == before
