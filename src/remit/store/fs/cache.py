"""The cache folder, for things that can be fetched or computed again."""

import os
from pathlib import Path


def cache_folder() -> Path:
    base = os.environ.get("XDG_CACHE_HOME")
    if base:
        return Path(base) / "remit"
    from platformdirs import user_cache_path

    return user_cache_path("remit", appauthor=False)


def embeddings_folder() -> Path:
    return cache_folder() / "embeddings"
