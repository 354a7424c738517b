"""Split text into the pieces of a multilingual (XLM-R) vocabulary, which stays on disk.

`tokenizers` takes a second and 260 MB to load these 250,000 pieces, and `sentencepiece` 0.7 seconds. Every start
would pay that, to look up a few words.
"""

import json
import math
import re
import threading
import unicodedata
from contextlib import closing
from functools import lru_cache
from pathlib import Path
from typing import Any

import apsw

_START, _END, _UNKNOWN = 0, 2, 3
_SPECIAL = ["<s>", "<pad>", "</s>", "<unk>"]
_UNKNOWN_SCORE = -30.0  # below that of any piece
_WORD_START = "\u2581"
_MAX_PIECE_CHARS = 16
_WORD = re.compile(r"[^\s\x00-\x1f\x7f\u200b\u200c\u200e\u200f\u2581\ufeff\ufffd]+")


def is_supported(tokenizer: dict[str, Any]) -> bool:
    """Return whether the content of a `tokenizer.json` is such a vocabulary."""
    model = tokenizer["model"]
    return model.get("type") == "Unigram" and [piece for piece, _ in model["vocab"][:4]] == _SPECIAL


def write_vocabulary(tokenizer: dict[str, Any], path: Path) -> None:
    pieces = enumerate(tokenizer["model"]["vocab"])
    rows = sorted((piece, number, score) for number, (piece, score) in pieces if score)  # special pieces score 0
    with closing(apsw.Connection(str(path))) as database, database:
        database.execute("CREATE TABLE pieces (piece TEXT PRIMARY KEY, id INTEGER, score REAL) WITHOUT ROWID")
        database.executemany("INSERT INTO pieces VALUES (?, ?, ?)", rows)


class UnigramTokenizer:
    def __init__(self, path: Path, max_tokens: int) -> None:
        self._database = apsw.Connection(str(path), flags=apsw.SQLITE_OPEN_READONLY)
        self._lock = threading.Lock()
        self._max_tokens = max_tokens
        self._encode_word = lru_cache(maxsize=20_000)(self._find_likeliest_pieces)

    def encode(self, text: str) -> list[int]:
        ids = [_START]
        for word in _WORD.findall(unicodedata.normalize("NFKC", text)):
            ids += self._encode_word(_WORD_START + word)
            if len(ids) >= self._max_tokens:
                break
        return [*ids[: self._max_tokens - 1], _END]

    def _look_up_pieces(self, word: str) -> dict[str, tuple[int, float]]:
        """Return the id and the log probability of each piece that occurs in the word."""
        sizes = range(1, _MAX_PIECE_CHARS + 1)
        parts = {word[start : start + size] for start in range(len(word)) for size in sizes}
        sql = "SELECT piece, pieces.id, score FROM json_each(?) CROSS JOIN pieces ON piece = value"
        with self._lock:
            rows = self._database.execute(sql, (json.dumps(list(parts), ensure_ascii=False),))
            return {piece: (number, score) for piece, number, score in rows}

    def _find_likeliest_pieces(self, word: str) -> list[int]:
        """Return the ids of the likeliest way to cut the word, by the Viterbi algorithm."""
        pieces = self._look_up_pieces(word)
        best: list[tuple[float, list[int]]] = [(0.0, [])]  # for each length of the word's beginning
        for end in range(1, len(word) + 1):
            pieces.setdefault(word[end - 1], (_UNKNOWN, _UNKNOWN_SCORE))
            best_score, best_start = -math.inf, 0
            for start in range(max(0, end - _MAX_PIECE_CHARS), end):
                piece = pieces.get(word[start:end])
                if piece and best[start][0] + piece[1] > best_score:
                    best_score, best_start = best[start][0] + piece[1], start
            ids = best[best_start][1]
            last_id = pieces[word[best_start:end]][0]
            if last_id != _UNKNOWN or ids[-1:] != [_UNKNOWN]:  # a run of unknown characters counts once
                ids = [*ids, last_id]
            best.append((best_score, ids))
        return best[-1][1]
