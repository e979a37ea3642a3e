"""The command behind `make curation-study`."""

import argparse
import os
from pathlib import Path

from benchmarks.curation import accuracy, effect
from lmnb.exporting.dataset_card import markdown_table
from lmnb.tables import Table

STUDIES = {
    "cleaning": accuracy.cleaning,
    "language": accuracy.language,
    "quality": accuracy.quality,
    "near": accuracy.near_copies,
    "effect": effect.on_a_model,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.curation", description="What curation gets right.")
    parser.add_argument("studies", nargs="*", help=f"any of {', '.join(STUDIES)}; by default all")
    studies = parser.parse_args().studies or list(STUDIES)
    if unknown := set(studies) - set(STUDIES):
        parser.error(f"no such study: {', '.join(unknown)}")
    if not (corpora := os.environ.get("LMNB_CORPORA")):
        parser.error("LMNB_CORPORA must name the folder of public data")
    for name in studies:
        print(f"\n### {name}\n\n{markdown_table(Table(STUDIES[name](Path(corpora))))}", flush=True)


if __name__ == "__main__":
    main()
