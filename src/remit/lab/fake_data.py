"""Invented names and codes for generated tasks."""

from random import Random


def split_words(text: str) -> list[str]:
    return text.split()


PEOPLE = split_words(
    "Ana Bao Cleo Dara Emil Farid Greta Hugo Imani Jonas Kiran Lena Mateo Nadia Otto Priya Rosa Sven Tala"
)
CITIES = split_words(
    "Lisbon Oslo Nairobi Lima Hanoi Quito Dublin Accra Vienna Osaka Tunis Perth Riga Bogota Mumbai Calgary"
)
PROJECTS = split_words(
    "Alder Basalt Cobalt Dune Ember Fjord Garnet Heron Iris Juniper Kestrel Lichen Maple Nettle Onyx"
)
GOODS = split_words("vaccines bearings solvents textiles batteries enzymes valves cables lenses resins")


def make_code(rng: Random) -> str:
    """Return a short code, such as K482, that a model could not guess."""
    return f"{rng.choice('BDFGHKMPRTVX')}{rng.randint(102, 987)}"


def make_codes(rng: Random, count: int) -> list[str]:
    """Return that many different codes."""
    unique: dict[str, None] = {}
    while len(unique) < count:
        unique[make_code(rng) if count < 5000 else f"{make_code(rng)}{rng.randint(0, 999)}"] = None
    return list(unique)
