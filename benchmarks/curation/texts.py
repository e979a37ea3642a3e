"""Sound text from the public sets, and the faults that are planted in it."""

import base64
import json
import random
from collections.abc import Callable, Iterable
from pathlib import Path

from lmnb.options import ReadOptions
from lmnb.text.sources import read_texts, splits_of

SETS = {
    "English books": ["books.jsonl.gz"],
    "WikiText-2": ["wikitext2-test.jsonl.gz"],
    "Ukrainian essays": ["uk-gec.jsonl.gz"],
    "Ukrainian manuals": ["uk-webdoky.jsonl.gz"],
    "Korean reviews": ["nsmc-test.txt.gz"],
    "Cantonese talks": ["yue-hkcancor.jsonl.gz"],
    "Cantonese sentences": ["yue-sentences.jsonl.gz"],
}
FOOTERS = {
    "English": "© 2026 The Valley Post. All rights reserved. Share this page.",
    "Ukrainian": "© 2026 Долинський вісник. Усі права захищено.",
    "Korean": "© 2026 골짜기 신문. 무단 전재 및 재배포 금지.",
    "Cantonese": "© 2026 山谷日報。版權所有，不得轉載。",
}


def texts_in(corpora: Path, *files: str) -> list[str]:
    options = ReadOptions(split="all")
    return list(read_texts(splits_of([corpora / file for file in files], options)["train"], options))


def pages(texts: list[str], count: int, joint: str = "\n") -> list[str]:
    """Short texts, `count` to a page."""
    return [joint.join(texts[start : start + count]) for start in range(0, len(texts) - count + 1, count)]


def words_of(text: str) -> list[str]:
    """The words with the white space after each. In a script without spaces, two characters count as a word."""
    if text.count(" ") < len(text) / 20:
        return [text[start : start + 2] for start in range(0, len(text), 2)]
    return [f"{word} " for word in text.split(" ")]


def near_copy(text: str, footer: str, rng: random.Random) -> str:
    """`text` with 1% of its words, and at least one, replaced by others of its words; and with `footer`."""
    changed = list(words := words_of(text))
    for index in rng.sample(range(len(words)), max(1, round(len(words) / 100))):
        changed[index] = rng.choice([word for word in rng.choices(words, k=20) if word != words[index]] or ["x "])
    return f"{''.join(changed).rstrip()}\n{footer}"


def junk_makers(text: str, rng: random.Random) -> dict[str, Callable[[], str]]:
    """Ways to make junk in the script of `text`."""
    words = [word for word in words_of(text) if word.strip(" ").isalpha()] or words_of(text)

    def phrase(least: int, most: int) -> str:
        return "".join(rng.choices(words, k=rng.randint(least, most))).strip()

    def lines(line: Callable[[], str]) -> str:
        return "\n".join(line() for _ in range(rng.randint(8, 40)))

    return {
        "a phrase over and over": lambda: f"{phrase(3, 9)} " * rng.randint(8, 60),
        "a line over and over": lambda: f"{phrase(6, 14)}.\n" * rng.randint(5, 30),
        "shuffled keywords": lambda: "".join(rng.choices(rng.choices(words, k=4), k=rng.randint(80, 400))),
        "a menu": lambda: lines(lambda: phrase(1, 3)),
        "a list of bullets": lambda: lines(lambda: f"• {phrase(3, 9)}"),
        "search results": lambda: lines(lambda: f"{phrase(8, 14)}…"),
        "a table of numbers": lambda: lines(lambda: " ".join([phrase(1, 1), *map(str, rng.sample(range(9999), 6))])),
        "markup": lambda: lines(lambda: f'<li class="c{rng.randrange(99)}"><a href="/p">{phrase(2, 6)}</a></li>'),
        "symbols": lambda: lines(lambda: phrase(1, 1) + "".join(rng.choices("★☆▶◀#$%&*=~|", k=rng.randint(8, 30)))),
        "Base64": lambda: f"{phrase(5, 20)} {base64.b64encode(rng.randbytes(rng.randint(300, 1500))).decode()}",
        "lost characters": lambda: "".join("\ufffd" if rng.random() < 0.15 else c for c in phrase(60, 300)),
    }


def junk(texts: list[str], count: int, rng: random.Random) -> list[tuple[str, str]]:
    """`count` pieces of junk made from `texts`, of each kind in turn, each after the name of its kind."""
    found = []
    for number in range(count):
        makers = list(junk_makers(rng.choice(texts)[:3000], rng).items())
        kind, make = makers[number % len(makers)]
        found.append((kind, make()))
    return found


def write_rows(path: Path, rows: Iterable[dict]) -> Path:
    with open(path, "w", encoding="utf-8") as file:
        file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    return path
