"""The command behind `make bench`."""

import argparse
import tempfile
from pathlib import Path

from benchmarks import batches, classification, cluster, preparation, scaling, startup, tasks, training
from benchmarks.curation import speed
from benchmarks.harness import Bench, MissingData, machine, report

GROUPS = {
    "mlm": training.masked,
    "books": preparation.books,
    "others": preparation.others,
    "ukrainian": preparation.ukrainian,
    "scaling": scaling.shapes,
    "curation": speed.against_datatrove,
    "curation-scaling": speed.tenfold,
    "cluster": cluster.spread,
    "causal": training.causal,
    "nsmc": classification.nsmc,
    "tasks": tasks.training,
    "predict": tasks.predicting,
    "batches": batches.loading,
    "startup": startup.waiting,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="lmnb beside its peers.")
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(GROUPS)}; by default all")
    parser.add_argument("--data", type=Path, help="a JSON Lines file with a text column, in place of the books")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each side")
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - set(GROUPS):
        parser.error(f"no such group: {', '.join(unknown)}")
    print(machine())
    for name in arguments.groups or GROUPS:
        with tempfile.TemporaryDirectory() as scratch:
            try:
                for comparison in GROUPS[name](Bench(Path(scratch), arguments.data)):
                    report(comparison, Path(scratch), arguments.repeats)
            except MissingData as reason:
                print(f"\nSkipped {name}: it {reason}.")


if __name__ == "__main__":
    main()
