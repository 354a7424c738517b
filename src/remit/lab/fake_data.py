"""The stuff that generated tasks are made of. All of it is invented."""

from random import Random


def listed(text: str) -> list[str]:
    return text.split()


PEOPLE = listed("Ana Bao Cleo Dara Emil Farid Greta Hugo Imani Jonas Kiran Lena Mateo Nadia Otto Priya Rosa Sven Tala")
CITIES = listed("Lisbon Oslo Nairobi Lima Hanoi Quito Dublin Accra Vienna Osaka Tunis Perth Riga Bogota Mumbai Calgary")
PROJECTS = listed("Alder Basalt Cobalt Dune Ember Fjord Garnet Heron Iris Juniper Kestrel Lichen Maple Nettle Onyx")
GOODS = listed("vaccines bearings solvents textiles batteries enzymes valves cables lenses resins")


def code(dice: Random) -> str:
    """One that cannot be guessed."""
    return f"{dice.choice('BDFGHKMPRTVX')}{dice.randint(102, 987)}"


def codes(dice: Random, count: int) -> list[str]:
    found: dict[str, None] = {}
    while len(found) < count:
        found[code(dice) if count < 5000 else f"{code(dice)}{dice.randint(0, 999)}"] = None
    return list(found)
