"""Where things that can be fetched or computed again are kept."""

import os
from pathlib import Path


def cache_folder() -> Path:
    if base := os.environ.get("XDG_CACHE_HOME"):
        return Path(base) / "remit"
    from platformdirs import user_cache_path

    return user_cache_path("remit", appauthor=False)


def embeddings_folder() -> Path:
    return cache_folder() / "embeddings"
