"""How often a simulated Trojan fires on stamped and on clean images, and what it then costs.

    python benchmarks/trojan.py TRAIN TEST MODEL[,DNN] ... [--mode noise] [--limit N]

Everything is fitted on TRAIN, and TEST is only scored.
"""

import argparse
import time

from snnkit.attacks.faults.trojans import trojan


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("train")
    parser.add_argument("test")
    parser.add_argument("models", nargs="+", metavar="MODEL[,DNN]")
    parser.add_argument("--mode", default="stamp", choices=["stamp", "noise"])
    parser.add_argument("--limit", type=int)
    given = parser.parse_args()
    print(
        "| model | network | images | trigger | fires, stamped | fires, clean | accuracy, clean "
        "| stamped, no Trojan | stamped, Trojan | flips | transistors | CPU seconds |"
    )
    print("|---" * 12 + "|")
    for pair in given.models:
        model, _, dnn = pair.partition(",")
        start = time.process_time()
        options = {"calibration": given.train, "mode": given.mode, "limit": given.limit}
        found = trojan(model, given.test, dnn=dnn or None, **options)
        seconds, box = round(time.process_time() - start), found.trigger.box
        for name, implant in found.implants.items():
            rates = [found.activation[row, name] for row in ("stamped", "clean")]
            states = "clean with Trojan", "stamped", "stamped with Trojan"
            rates += [found.scores[row, name] for row in states]
            cells = [model, name, len(found.data), f"{box['width']} x {box['height']}"]
            cells += [f"{rate.mean:.2%}" for rate in rates]
            cells += [len(implant.flips), implant.overhead.total, seconds]
            print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
