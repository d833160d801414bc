import pickle

import numpy as np
import pytest
from event_layouts import HEADER, aedat3, put, random_events

from snnkit.datasets import DVSGesture, load_data
from snnkit.datasets.gesture import CLASSES, read_labels
from snnkit.errors import DataError

ROWS = [(2, 1000, 20_000), (8, 25_000, 40_000), (8, 42_000, 60_000), (11, 61_000, 89_000)]
LABELS = HEADER + "".join(f"{c},{start},{stop}\n" for c, start, stop in ROWS) + "\n"
TRIALS = {"train": ["user01_lab", "user23_fluorescent_led"], "test": ["user24_led"]}


def events_of(trial):
    return random_events(int(trial[4:6]), (128, 128), count=300)


@pytest.fixture
def ibm(tmp_path):
    root = tmp_path / "DvsGesture"
    for split, trials in TRIALS.items():
        put(root / f"trials_to_{split}.txt", "".join(f"{t}.aedat\r\n" for t in trials) + "\n")
        for trial in trials:
            put(root / f"{trial}.aedat", aedat3(events_of(trial)))
            put(root / f"{trial}_labels.csv", LABELS)
    return root


def cut(events, start, stop):
    return [(x, y, t - start, p) for x, y, t, p in events.tolist() if start <= t < stop]


@pytest.mark.parametrize("split", TRIALS)
def test_each_row_gives_its_events_on_a_clock_from_zero(ibm, split):
    data = load_data(ibm.parent, split=split)
    wanted = [(trial, *row) for trial in TRIALS[split] for row in ROWS]
    assert (data.title, data.class_names, len(data)) == ("DvsGesture", CLASSES, len(wanted))
    for index in np.random.default_rng(0).permutation(len(data)):
        (recording, label), (trial, number, start, stop) = data[index], wanted[index]
        assert recording.events.tolist() == cut(events_of(trial), start, stop)
        assert (recording.size, recording.duration_us) == ((128, 128), stop - start)
        assert label == number - 1


def test_a_class_twice_and_one_missing_are_read_and_the_rule_is_stated(ibm):
    every, first = load_data(ibm), DVSGesture(ibm, train=False, repeats=False)
    assert (every.labels.tolist(), first.targets) == ([1, 7, 7, 10], [1, 7, 10])
    assert "arm_roll is repeated within trials (1 more in all); each row is a sample" in every.notes
    assert any("no row, so no sample, for hand_clapping in user24_led" in n for n in every.notes)
    assert any("only a trial's first" in note for note in first.plain.notes)
    assert first[1][0].tolist() == every[1][0].events.tolist()


def test_a_gesture_is_read_without_the_rest_of_its_trial(ibm):
    data = load_data(ibm)
    first = data.sample(0)
    trial = ibm / "user24_led.aedat"
    content = trial.read_bytes()
    trial.write_bytes(content[: len(content) // 2].ljust(len(content), b"\xff"))
    assert data.sample(0) == first == pickle.loads(pickle.dumps(data)).sample(0)


def test_a_gesture_may_be_long_span_an_overflow_or_be_silent(tmp_path):
    events = random_events(0, (128, 128), count=100_000)  # more than is decoded at a time
    events["t"] += 2**31 - 40_000
    start, stop = 2**31 - 30_000, 2**31 + 30_000
    put(tmp_path / "mine.aedat", aedat3(events))
    put(tmp_path / "mine_labels.csv", f"{HEADER}1,{start},{stop}\n2,5,10\n")
    crossing, silent = load_data(tmp_path).samples()
    assert crossing.events.tolist() == cut(events, start, stop)
    assert (len(silent), silent.duration_us) == (0, 5)


def test_without_lists_subjects_decide_the_split(ibm):
    for split in TRIALS:
        (ibm / f"trials_to_{split}.txt").unlink()
    assert [len(load_data(ibm, split=split)) for split in TRIALS] == [8, 4]


@pytest.mark.parametrize(
    "name", ["user24_led.aedat", "user24_led_labels.csv", "trials_to_test.txt"]
)
def test_a_missing_file_is_named(ibm, name):
    (ibm / name).unlink()
    with pytest.raises(DataError, match=f"{name} is missing"):
        load_data(ibm)


@pytest.mark.parametrize("rows", ["a,1\nb,2\nTotal,30", "a,1\na,2", ",1"])
def test_a_mapping_must_name_each_class_once(ibm, rows):
    put(ibm / "gesture_mapping.csv", f"action,label\n{rows}")
    with pytest.raises(DataError, match=r"gesture_mapping\.csv"):
        load_data(ibm)


def test_a_trial_in_both_lists_is_refused(ibm):
    put(ibm / "trials_to_test.txt", "user01_lab.aedat\n")
    with pytest.raises(DataError, match="'user01_lab' is there more than once"):
        load_data(ibm)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "it is empty"),
        (aedat3(events_of("user24"))[:-50], r"byte \d+"),
        (aedat3(events_of("user24")[:70]), "it ends before its label at 25000"),
    ],
    ids=["empty", "cut in a packet", "cut between packets"],
)
def test_a_damaged_trial_is_named(ibm, content, reason):
    put(ibm / "user24_led.aedat", content)
    with pytest.raises(DataError, match=f"user24_led.aedat: .*{reason}"):
        load_data(ibm).sample(0)


def test_a_mutated_trial_gives_events_or_our_error(ibm):
    rng, trial, refused = np.random.default_rng(0), ibm / "user24_led.aedat", 0
    content = np.fromfile(trial, np.uint8)
    for _ in range(150):
        mutated = content.copy()
        mutated[rng.integers(len(content), size=2)] = rng.integers(256, size=2)
        mutated.tofile(trial)
        try:
            assert all(r.events["t"].max(initial=0) < r.stop_us for r in load_data(ibm).samples())
        except DataError:
            refused += 1
    assert 0 < refused < 150


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffclass;startTime_usec;endTime_usec\r\n3;1500;2000000\r\n;;\r\n",
        "Trial 4, led\n\nEndTime_usec\tClass\tnote\tstartTime usec\n2000000\t3\tok\t1500",
        '"class","startTime_usec","endTime_usec",\n"3.0", 1500 ,"2,000,000",\n',
        "# by hand\n3 1500   2000000\n# checked\n",
    ],
)
def test_label_files_are_read_as_people_save_them(tmp_path, text):
    assert read_labels(put(tmp_path / "labels.csv", text)) == [(2, 1500, 2_000_000)]


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ("0,1,2", "line 2: class must be from 1 to 11, got 0"),
        ("#N/A,1,2", "line 2: class must be a whole number"),
        ("1,5,5", "line 2: the gesture ends at 5"),
        ("1,1.59E+08,2", "line 2: startTime_usec must be a whole number"),
        ("1,1.500,2000", "line 2: startTime_usec must be a whole number"),
        ("1,1,500,2,000", "line 2: expected class"),
        ("1,5", "line 2: expected class"),
        ("", "it has no rows"),
    ],
)
def test_a_bad_label_is_named_with_its_line(tmp_path, row, reason):
    with pytest.raises(DataError, match=f"labels.csv: {reason}"):
        read_labels(put(tmp_path / "labels.csv", HEADER + row))


def test_the_precut_copy_is_in_milliseconds(tmp_path):
    folder = tmp_path / "DVSGesture" / "ibmGestureTest" / "user24_led"
    folder.mkdir(parents=True)
    for label in (10, 2):
        np.save(folder / f"{label}.npy", [[label, 127, 1, 0.0], [5, 6, 0, 1.001]])
    for path in (tmp_path, folder.parent):
        data = load_data(path)
        assert (data.labels.tolist(), data.class_names, data.split) == ([2, 10], CLASSES, "test")
        assert data.sample(1).events.tolist() == [(10, 127, 0, 1), (5, 6, 1001, 0)]
    put(folder / "2.npy", (folder / "10.npy").read_bytes()[:-8])
    with pytest.raises(DataError, match=r"2\.npy"):
        load_data(tmp_path).sample(0)


def test_a_file_that_the_precut_copy_has_lost_is_named(tmp_path):
    root = tmp_path / "ibmGestureTrain"
    for name in ("user01_led/0.npy", "user01_led/1.npy", "user02_lab/1.npy"):
        put(root / name, b"")
    assert "no trial has 2.npy, 3.npy, 4.npy and 6 more" in load_data(root).notes
    (root / "user03_led").mkdir()
    for lost in ("0.npy", "1.npy"):
        with pytest.raises(DataError, match=f"user03_led.{lost} is missing"):
            load_data(root)
        put(root / "user03_led" / lost, b"")


def test_ibms_own_text_files_are_read(real_data, ibm):
    official = real_data("dvsgesture/official_text")
    put(ibm / "gesture_mapping.csv", (official / "gesture_mapping.csv").read_bytes())
    assert load_data(ibm).class_names == CLASSES
    gestures = read_labels(official / "user02_lab_labels.csv")
    assert [gesture.label for gesture in gestures] == [1, 2, 3, 4, 5, 6, 7, 7, 8, 9, 10]
    assert gestures[0][1:] == (158826387, 164495109)


def test_real_gestures_equal_the_clips_that_they_were_packed_from(real_data):
    clips = load_data(real_data("dvsgesture/slayer_clips"))
    for recording, label in load_data(real_data("formats/aedat31_rebuilt")):
        assert np.array_equal(recording.events, clips.sample(label).events)
