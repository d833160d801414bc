import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from event_layouts import dat, nmnist, put, random_events, write_ncars
from PIL import Image

from snnkit.datasets import DET, NMNIST, RecordingFolder, load_data
from snnkit.datasets.formats import write_recording
from snnkit.errors import DataError, OptionError
from snnkit.events import Recording


def listed(data):
    return [recording.events.tolist() for recording in data.samples()]


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("given", ["..", ".", "n-cars_test"])
def test_ncars_comes_by_class_and_file_number_on_one_sensor(tmp_path, nested, given):
    root = tmp_path / "Prophesee_Dataset_n_cars"
    written = write_ncars(root, nested)
    data = load_data(root / given)
    assert (data.title, data.split, data.class_names) == ("N-CARS", "test", ("background", "cars"))
    assert data.labels.tolist() == [0, 0, 0, 1, 1, 1]
    assert listed(data) == [events.tolist() for events in written["test"]]
    assert {(r.size, r.start_us, r.stop_us) for r in data.samples()} == {((120, 100), 0, 100_000)}
    assert data.notes == ("6 samples, where the published test split has 8,607",)


def test_one_splits_folder_does_not_stand_for_another(tmp_path):
    write_ncars(tmp_path)
    with pytest.raises(DataError, match="no split 'train'; it has test"):
        load_data(tmp_path / "n-cars_test", split="train")


def test_a_missing_class_or_damaged_file_of_ncars_is_named(tmp_path):
    write_ncars(tmp_path)
    shutil.rmtree(tmp_path / "n-cars_train" / "background")
    with pytest.raises(DataError, match=r"n-cars_train.background"):
        load_data(tmp_path, split="train")
    file = tmp_path / "n-cars_test" / "cars" / "obj_000010_td.dat"
    for content in (file.read_bytes()[:-3], b""):
        put(file, content)
        with pytest.raises(DataError, match=r"cars.obj_000010_td\.dat"):
            load_data(tmp_path).samples()


@pytest.mark.parametrize("kind", ["zip", "gztar", "xztar"])
@pytest.mark.parametrize(
    ("share", "reason"), [(0, "is empty"), (0.5, "is cut short"), (1, "is still packed")]
)
def test_an_archive_is_named_with_what_to_do(tmp_path, kind, share, reason):
    write_ncars(tmp_path / "source")
    archive = Path(shutil.make_archive(tmp_path / "got" / "cars", kind, tmp_path / "source"))
    put(archive, archive.read_bytes()[: int(share * archive.stat().st_size)])
    put(archive.parent / "README.txt", "Unpack this.")
    for path in (archive, archive.parent):
        with pytest.raises(DataError, match=f"{archive.name} {reason}.* by hand"):
            load_data(path)


def test_a_packed_split_is_not_replaced_by_the_unpacked_one(tmp_path):
    write_ncars(tmp_path)
    shutil.rmtree(tmp_path / "n-cars_test")
    put(tmp_path / "n-cars_test.7z", b"7z")
    with pytest.raises(DataError, match=r"n-cars_test\.7z is still packed"):
        load_data(tmp_path)


def test_nmnist_keeps_its_ten_classes_and_its_tail(tmp_path):
    events = random_events(0, (20, 20), 336_000, 500)
    for name in ("Train/3/00008.bin", "Test/7/00001.bin", "Test/2/00002.bin"):
        put(tmp_path / "NMNIST" / name, nmnist(events))
    data = load_data(tmp_path)
    assert (data.title, data.sensor_size, len(data.class_names)) == ("N-MNIST", (34, 34), 10)
    assert data.labels.tolist() == [2, 7]
    assert data.sample(0) == Recording(events, (34, 34), 0, events["t"][-1] + 1)
    assert NMNIST(tmp_path).targets == load_data(tmp_path / "NMNIST/Train").labels.tolist() == [3]


def test_nmnist_small_follows_its_list(tmp_path):
    root = tmp_path / "NMNISTsmall"
    for number in (1, 2, 60001):
        put(root / f"{number}.bs2", nmnist(random_events(number)))
    with pytest.raises(DataError, match=r"lacks its list of labels"):
        load_data(root)
    put(root / "train1K.txt", "#sample #class\r\n1\t5\r\n2\t0\r\n")
    put(root / "test100.txt", "#sample #class\r\n60001\t7\r\n60002\t2\r\n")
    found = {
        label: recording.events.tolist() for recording, label in load_data(root, split="train")
    }
    assert found == {5: random_events(1).tolist(), 0: random_events(2).tolist()}
    with pytest.raises(DataError, match=r"test100\.txt: line 3: .*60002\.bs2 is missing"):
        load_data(root)


def test_real_nmnist_equals_tonics_reading(real_data):
    tonic = pytest.importorskip("tonic")
    root = real_data("nmnist/official_layout")
    data = NMNIST(root, train=False)
    assert data.targets == [0, 4, 5]
    for (events, _), file in zip(data, sorted(root.glob("Test/*/*.bin")), strict=True):
        theirs = tonic.io.read_mnist_file(str(file), tonic.datasets.NMNIST.dtype)
        assert events.tolist() == theirs.tolist()


def test_a_folder_for_each_class_has_one_sensor_over_all_splits(tmp_path):
    sizes = {"train/a/10.dat": (8, 60), "train/a/9.dat": (9, 9), "test/b/1.dat": (50, 7)}
    written = {name: random_events(0, size, count=900) for name, size in sizes.items()}
    for name, events in written.items():
        put(tmp_path / name, dat(events))
    put(tmp_path / "train" / "README.txt", "Mine.")
    Image.new("L", (4, 4)).save(tmp_path / "train" / "a" / "preview.png")
    data = load_data(tmp_path, split="train")
    assert listed(data) == [written[f"train/a/{n}.dat"].tolist() for n in (9, 10)]
    assert {r.size for r in data.samples()} == {data.sensor_size} == {(50, 60)}
    assert load_data(tmp_path, default_size=(64, 64)).sample(0).size == (64, 64)
    assert RecordingFolder(tmp_path, size=(70, 80)).sensor_size == (70, 80, 2)


def test_a_stated_sensor_holds_for_the_set_and_two_are_refused(tmp_path):
    put(tmp_path / "a" / "1.dat", dat(random_events(0)))
    write_recording(tmp_path / "a" / "2.h5", Recording.of(random_events(1), (64, 48)))
    assert {recording.size for recording in load_data(tmp_path).samples()} == {(64, 48)}
    write_recording(tmp_path / "a" / "3.h5", Recording.of(random_events(1), (128, 128)))
    with pytest.raises(DataError, match=r"2\.h5 is 64 x 48 and .*3\.h5 is 128 x 128"):
        load_data(tmp_path)


def test_images_with_notes_beside_them_stay_images(tmp_path):
    put(tmp_path / "a" / "1.txt", "a caption")
    Image.new("L", (4, 4)).save(tmp_path / "a" / "1.png")
    assert load_data(tmp_path).samples().shape == (1, 1, 4, 4)


def test_one_file_is_one_unlabelled_recording(tmp_path):
    events = random_events(0)
    np.save(tmp_path / "named.npy", events)
    np.save(tmp_path / "bare.npy", events.tolist())
    put(tmp_path / "one.dat", dat(events))
    options = {
        "named.npy": {},
        "one.dat": {},
        "bare.npy": {"columns": "x,y,t,p", "time_unit": "us"},
    }
    for name, given in options.items():
        data = load_data(tmp_path / name, **given)
        assert (listed(data), data.labels) == ([events.tolist()], None)


@pytest.fixture
def det(tmp_path):
    """Labels of 0 to 4 in grey, in three equal channels, in blue alone, and by palette."""
    rng = np.random.default_rng(0)
    images, lanes = rng.integers(0, 256, (4, 10, 16), "u1"), rng.integers(0, 5, (4, 10, 16), "u1")
    labels = [Image.fromarray(lane) for lane in lanes]
    labels[1] = labels[1].convert("RGB")
    labels[2] = Image.fromarray(lanes[2][..., None] * np.uint8([0, 0, 1]))
    labels[3].putpalette([0, 0, 0, 9, 0, 0, 0, 9, 0, 0, 0, 1, 7, 7, 7])
    root = tmp_path / "raw_images_and_multiclass_labels"
    (tmp_path / "filtered_images_and_binary_labels").mkdir()
    for split in ("train", "val", "test"):
        for kind, pictures in (("images", map(Image.fromarray, images)), ("labels", labels)):
            (root / split / kind).mkdir(parents=True)
            for number, picture in enumerate(pictures, 8):
                picture.save(root / split / kind / f"{number}.bmp")
    return root, images[:, None] / np.float32(255), lanes > 0


@pytest.mark.parametrize("given", ["..", ".", "val"])
def test_det_gives_images_and_masks_of_any_label_above_zero(det, given):
    root, images, masks = det
    data = pickle.loads(pickle.dumps(load_data(root / given, split="val").subset([3, 0, 1, 2])))
    x, y = map(np.concatenate, zip(*data.batches(3), strict=True))
    assert np.array_equal(x, images[[3, 0, 1, 2]])
    assert np.array_equal(y, masks[[3, 0, 1, 2]])
    flipped = DET(root / given, transforms=lambda x, y: (x[..., ::-1], y[..., ::-1]))
    assert np.array_equal(flipped[1][1], masks[1, :, ::-1])


def test_det_reads_a_mask_only_when_it_is_wanted(det):
    root, _, masks = det
    put(root / "test" / "labels" / "9.bmp", b"BM")
    Image.new("L", (3, 2)).save(root / "test" / "labels" / "10.bmp")
    data = load_data(root)
    assert data.limit(3).labels.shape == (3, 10, 16)
    assert np.array_equal(data[0][1], masks[0])
    with pytest.raises(DataError, match=r"labels.9\.bmp"):
        data[1]
    with pytest.raises(DataError, match=r"10\.bmp: it is 3 x 2, and the images are 16 x 10"):
        data[2]
    with pytest.raises(DataError, match="labelled with masks"):
        data.for_classes(2)


@pytest.mark.parametrize("kind", ["images", "labels"])
def test_det_names_the_missing_one_of_a_pair(det, kind):
    (det[0] / "test" / kind / "9.bmp").unlink()
    with pytest.raises(DataError, match=rf"{kind}.9\.bmp is missing"):
        load_data(det[0])


def test_det_without_labels_is_not_a_class_called_images(det):
    for labels in list(det[0].rglob("labels")):
        shutil.rmtree(labels)
    for path in (det[0], det[0] / "test"):
        with pytest.raises(DataError, match=r"test.labels is missing"):
            load_data(path)
    assert load_data(det[0] / "test" / "images").labels is None


def test_a_published_set_refuses_another_size(tmp_path):
    write_ncars(tmp_path)
    assert load_data(tmp_path, size=(120, 100)).sensor_size == (120, 100)
    with pytest.raises(OptionError, match=r"size cannot be changed .* N-CARS"):
        load_data(tmp_path, size=(128, 128))
