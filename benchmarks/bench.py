"""Time every command and public function, on a small input and on one ten times its size.

    python benchmarks/bench.py [NAME...] [--json OUT] [--against EARLIER.json]

It times the snnkit that Python finds, so PYTHONPATH can point it at another checkout.
"""

import argparse
import json
import tempfile
from pathlib import Path

from suite import coverage, processes, table


def arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="only the jobs whose names hold one of these")
    parser.add_argument("--list", action="store_true", help="name the jobs, and run none")
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    parser.add_argument("--against", type=Path, help="compare with an earlier run's --json")
    parser.add_argument("--inputs", type=Path, help="keep the inputs here, for the next run")
    parser.add_argument(
        "--cpu",
        dest="clock",
        action="store_const",
        const="cpu",
        default="wall",
        help="show CPU seconds, which a busy machine disturbs less",
    )
    return parser.parse_args()


def main():
    given = arguments()
    if missing := coverage.missing():
        raise SystemExit(f"no job times {', '.join(missing)}")
    names = [n for n in coverage.NAMES if any(part in n for part in given.names or [""])]
    if not names:
        raise SystemExit("no job has such a name; see --list")
    if given.list:
        print(*names, sep="\n")
        return
    earlier = json.loads(given.against.read_text()) if given.against else {}
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        bench = processes.Bench((given.inputs or Path(scratch, "inputs")).resolve(), Path(scratch))
        bench.make_inputs()
        print(table.header(bool(earlier)))
        for name in names:
            results[name] = bench.measure(name)
            before = earlier.get(name, {}) if earlier else None
            print(table.row(name, results[name], before, given.clock), flush=True)
            if given.json:
                given.json.write_text(json.dumps(results, indent=1))
    print(table.legend(given.clock))
    if failed := [name for name, result in results.items() if "error" in result]:
        raise SystemExit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
