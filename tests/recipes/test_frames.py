import json
import tracemalloc

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from snnkit import filters
from snnkit.cli import main
from snnkit.datasets import Dataset, load_data
from snnkit.datasets.formats import write_recording
from snnkit.encoding import parse
from snnkit.errors import DataError, OptionError, OutputError
from snnkit.events import Recording, make_events
from snnkit.recipes.frames import write_frames

SPEC = "frames:window=10ms,channels=2,overlap=2,resize=8x8"
SMALL_DET = "det:size=64x40,top=15,bottom=10,resize=16x5,mask-size=8x3"


@pytest.fixture
def clips(tmp_path):
    rng = np.random.default_rng(0)
    for name in ("wave", "clap"):
        (tmp_path / "clips" / name).mkdir(parents=True)
        for index in range(3):
            columns = (rng.integers(0, high, 900) for high in (16, 16, 12_000 * (index + 1), 2))
            recording = Recording.of(make_events(*columns), (16, 16))
            write_recording(tmp_path / "clips" / name / f"{index}.dat", recording)
    return tmp_path / "clips"


@pytest.fixture
def roads(tmp_path):
    for index in range(4):
        lanes = np.zeros((40, 64), np.uint8)
        lanes[:, 10 + 8 * index] = 1 + index
        for kind, pixels in {"images": (lanes > 0) * np.uint8(255), "labels": lanes}.items():
            (folder := tmp_path / "det/train" / kind).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(folder / f"{index}.bmp")
    return tmp_path / "det"


def test_the_file_holds_each_filtered_frame_with_its_label_and_origin(clips, tmp_path):
    out, noise = tmp_path / "out.npz", "baf:s=1,t=1ms"
    arguments = [clips, "-o", out, "--encoder", SPEC, "--filter", noise, "--limit", 4, "--json"]
    result = CliRunner().invoke(main, ["data", "frames", *map(str, arguments)])
    assert result.exit_code == 0, result.output
    saved, data = np.load(out), load_data(clips)
    framer = parse(str(saved["encoder"]))
    assert framer == parse(SPEC, (16, 16))
    assert saved["class_names"].tolist() == ["clap", "wave"]
    assert data.labels[np.unique(saved["source"])].tolist() == [0, 0, 1, 1]
    for source in np.unique(saved["source"]):
        (recording, label), rows = data[source], saved["source"] == source
        pieces = framer.windows(filters.parse(noise)(recording))
        assert np.array_equal(saved["x"][rows], framer(pieces))
        assert saved["start_us"][rows].tolist() == [piece.start_us for piece in pieces]
        assert set(saved["y"][rows]) == {label}
    printed = json.loads(result.stdout)
    assert (printed["samples"], printed["frames"]) == (4, len(saved["x"]))
    assert np.array_equal(load_data(out).samples(), saved["x"])
    assert np.array_equal(load_data(out).labels, saved["y"])


@pytest.mark.parametrize(
    ("spec", "shape"), [("bins:steps=5", (6, 5, 2, 16, 16)), ("ncars-50", (60, 2, 50, 50))]
)
def test_time_bins_are_written_without_repeats(clips, tmp_path, spec, shape):
    write_frames(clips, tmp_path / "out.npz", spec)
    assert np.load(tmp_path / "out.npz")["x"].shape == shape


def test_det_gets_small_masks_and_seeded_copies(roads, tmp_path):
    def written(seed):
        write_frames(roads, tmp_path / "out.npz", SMALL_DET, augment=6, seed=seed)
        return dict(np.load(tmp_path / "out.npz"))

    saved = written(0)
    assert (saved["x"].shape, saved["y"].shape) == ((10, 1, 5, 16), (10, 3, 8))
    assert [np.flatnonzero(mask.all(0)).tolist() for mask in saved["y"][:4]] == [[1], [2], [3], [4]]
    assert np.array_equal(saved["y"].any((1, 2)), saved["x"].any((1, 2, 3)))
    assert sorted(saved["source"][4:8]) == [0, 1, 2, 3]
    assert np.array_equal(written(0)["x"], saved["x"])
    assert not np.array_equal(written(1)["x"], saved["x"])


def test_memory_is_far_below_the_size_of_the_frames(tmp_path):
    recording = Recording.of(make_events(0, 0, [0, 399_999], 1), (256, 256))
    data = Dataset(1, lambda _: [recording])
    tracemalloc.start()
    result = write_frames(data, tmp_path / "out.npz", "frames:size=256x256,window=500us,peak=0")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < result["frames"] * 256 * 256 * 4 / 3


def test_a_failure_part_way_leaves_the_earlier_file_and_nothing_else(clips, tmp_path):
    (out := tmp_path / "out.npz").write_bytes(b"earlier")
    with pytest.raises(DataError, match="at most 8 x 8"):
        write_frames(clips, out, "frames:size=8x8,window=1ms")
    assert out.read_bytes() == b"earlier"
    assert sorted(tmp_path.iterdir()) == [clips, out]


def test_a_job_that_does_not_fit_its_data_is_refused(clips, roads, tmp_path):
    out = tmp_path / "out.npz"
    with pytest.raises(DataError, match=r"takes images, but .* holds recordings"):
        write_frames(clips, out, "det")
    with pytest.raises(DataError, match=r"takes recordings, but .* holds images"):
        write_frames(roads, out, "d8")
    with pytest.raises(OptionError, match="filters act on events"):
        write_frames(roads, out, SMALL_DET, filters="baf:s=1,t=1ms")
    with pytest.raises(OptionError, match="augment is for"):
        write_frames(clips, out, SPEC, augment=1)
    with pytest.raises(OptionError, match=r"\.npz"):
        write_frames(clips, tmp_path / "out.npy", SPEC)
    with pytest.raises(OutputError, match="one of the inputs"):
        write_frames(out, out, SPEC)
