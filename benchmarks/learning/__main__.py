"""The command behind `make learning-study`."""

import argparse
import os
from pathlib import Path

from benchmarks.learning import ablation, adapting, pairs, presets, reviews, tasks
from lmnb.exporting.dataset_card import markdown_table
from lmnb.tables import Table

STUDIES = {
    "ablation": ablation.one_change_at_a_time,
    "sizes": ablation.larger_sizes,
    "repeated": ablation.repeated_text,
    "presets": presets.races,
    "reviews": reviews.few_labels,
    "tokens": adapting.added_tokens,
    "ukrainian": adapting.a_new_language,
    "pairs": pairs.against_minicons,
    **tasks.STUDIES,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.learning", description="What lmnb's models learn.")
    parser.add_argument("studies", nargs="+", choices=STUDIES)
    parser.add_argument("--out", type=Path, default="runs/learning", help="where the runs are kept, and found again")
    asked = parser.parse_args()
    if not (corpora := os.environ.get("LMNB_CORPORA")):
        parser.error("LMNB_CORPORA must name the folder of public data")
    for name in asked.studies:
        print(f"\n### {name}\n\n{markdown_table(Table(STUDIES[name](Path(corpora), asked.out)))}", flush=True)


if __name__ == "__main__":
    main()
