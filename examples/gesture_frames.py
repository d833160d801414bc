"""Take DvsGesture through the thesis's D8 frames and a DNN, cNet, to a spiking network on Lava.

    python examples/gesture_frames.py [DvsGesture] [-o gesture.h5]

Without the data set's folder, it runs on simulated gestures, which say nothing of real ones.
"""

import argparse
from dataclasses import replace

import snnkit
from snnkit.datasets.simulator import simulated


def gestures(folder, split, limit):
    if folder:
        return snnkit.load_data(folder, split=split, limit=limit)
    data = simulated("gestures", limit or {"train": 220, "test": 55}[split], split=split)
    recordings = data.samples()  # simulate them once
    return replace(data, read=lambda chosen: [recordings[index] for index in chosen])


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?")
    parser.add_argument("-o", "--output", default="gesture.h5")
    parser.add_argument("--train", type=int, metavar="N", help="recordings to train on")
    parser.add_argument("--test", type=int, metavar="N", help="recordings to test on")
    parser.add_argument("--epochs", type=int, help="by default the recipe's 60")
    parser.add_argument("--steps", type=int, help="rate coding as in the thesis, which takes 256")
    options = parser.parse_args(arguments)

    if not options.folder:
        print("No DvsGesture folder was given, so all figures are on simulated gestures.")
    train = gestures(options.folder, "train", options.train)
    test = gestures(options.folder, "test", options.test)

    # The recipe cuts each recording into D8 frames, trains cNet on them as a DNN, and converts it.
    coding = (
        {"convert.steps": options.steps} if options.steps else {"convert": {"coding": "graded"}}
    )
    model = snnkit.train("cnet", train, epochs=options.epochs, set={"encoder": "d8", **coding})
    model.save(options.output)
    facts = model.provenance["conversion"]
    print(
        f"Frames of training recordings: DNN {facts['dnn_accuracy']:.1%}, "
        f"SNN {facts['accuracy']:.1%}, {facts['agreement']:.1%} agreement"
    )

    # The model holds the framer, so it takes the raw recordings.
    result = snnkit.evaluate(model, test)
    print(f"Test recordings: SNN {result.accuracy:.1%} of {len(test)}, {facts['coding']} coding")
    print(f"Lava: {snnkit.verify(model, test, limit=1).mismatches} mismatches on one recording")
    print(f"Wrote {options.output}")


if __name__ == "__main__":
    main()
