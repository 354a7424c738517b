"""How often a question finds its note among the first three, within a language and across languages.

python benchmarks/xquad.py DATA

DATA holds xquad/, with corpus.jsonl and queries.jsonl: the same paragraphs and questions in several languages.
"""

import asyncio
import json
import os
import sys
import tempfile
from pathlib import Path

from retrieval import Row, hit_rate, rows

from remit import Workspace

K = 3


async def measure(folder: Path, paragraphs: list[Row], queries: list[Row]) -> dict[str, float]:
    """Write each paragraph as a note. Return hit@3 for each language of the questions."""
    for paragraph in paragraphs:
        (folder / f"{paragraph['id']}.md").write_text(paragraph["text"], "utf-8")
    library = Workspace(folder).library
    if problems := await library.index():
        sys.exit("\n".join(problems))
    figures = {}
    for language in dict.fromkeys(query["language"] for query in queries):
        asked = [query for query in queries if query["language"] == language]
        found = [await library.find(query["text"], "note", K, fresh=False) for query in asked]
        figures[language] = hit_rate([[Path(hit.item.name).stem for hit in hits] for hits in found], asked)
    return figures


def main(data: Path) -> None:
    corpus, queries = rows(data / "xquad/corpus.jsonl"), rows(data / "xquad/queries.jsonl")
    for language in dict.fromkeys(row["language"] for row in corpus):
        paragraphs = [row for row in corpus if row["language"] == language]
        with tempfile.TemporaryDirectory() as scratch:
            figures = asyncio.run(measure(Path(os.path.realpath(scratch)), paragraphs, queries))
        print(f"notes in {language}, questions in", json.dumps(figures), flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
