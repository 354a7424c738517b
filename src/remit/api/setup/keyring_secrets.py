"""Store and delete keys by name. Every workspace can use them."""

from remit.store.secrets import key_store


def store(name: str, value: str) -> tuple[str, str]:
    """Store a key. Return the text that stands for it in the settings, and where it is kept."""
    place = key_store.store(name, value)
    return key_store.reference_to(name), place


def delete(name: str) -> None:
    key_store.delete(name)
