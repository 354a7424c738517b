"""List git's packs, copy one without some of its objects, and write a pack of blobs under ids that are not theirs."""

import hashlib
import struct
import time
import zlib
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from remit.store.fs import temporary
from remit.store.git import git

_BLOB = 3  # the type's number in a pack


def list_objects(folder: Path, name: str) -> list[str]:
    """List the ids in a pack of git's own `folder`. Git cannot use a pack whose index it cannot read."""
    index = (folder / "objects" / "pack" / f"{name}.idx").read_bytes()
    listed = git.run(folder, "--git-dir=.", "show-index", given=index, timeout=git.LONG_TIMEOUT_SECONDS)
    return [line.split()[1] for line in (listed or "").splitlines()]


def copy_without(folder: Path, name: str, left_out: Collection[str], target: Path) -> None:
    """Make the folder `target`, with a copy of a pack that lacks some objects: `copy.pack`, `copy.idx` and so on."""
    objects = list_objects(folder, name)
    kept = [object_id for object_id in objects if object_id not in left_out]
    target.parent.mkdir(0o700, parents=True, exist_ok=True)
    with temporary.folder(target.parent) as scratch:
        made = scratch / "made"
        (made / "pack").mkdir(parents=True)
        # Git writes a pack in its object folder and renames it, which fails between file systems.
        stores = {"GIT_OBJECT_DIRECTORY": str(made), "GIT_ALTERNATE_OBJECT_DIRECTORIES": f'"{folder / "objects"}"'}
        settings = ("-c", "pack.writeReverseIndex=true", "-c", "pack.packSizeLimit=0")
        packing = ("pack-objects", "--quiet", "--window=0", "--delta-base-offset", str(made / "new"))
        git.run_on_objects(folder, *settings, *packing, ids=kept, variables=stores)
        for path in list(made.glob("new-*")):
            path.rename(made / f"copy{path.suffix}")
        (made / "copy.mtimes").write_bytes(_format_times(len(kept), len(objects[0]) // 2))
        with suppress(OSError):  # another process may have been quicker
            made.rename(target)


def _format_times(count: int, id_bytes: int) -> bytes:
    """Return the file that dates each object in a pack of unreachable ones. All count as new, so none is pruned."""
    heading = b"MTME" + struct.pack(">II", 1, 1 if id_bytes == 20 else 2)
    return heading + struct.pack(">I", int(time.time())) * count + bytes(2 * id_bytes)


def write_substitutes(folder: Path, blobs: Mapping[str, bytes]) -> None:
    """Write a pack in which git finds each content under the given id.

    The index has a wrong CRC for each. Git checks that only when it copies an object into a pack of its own, so it
    reads these blobs and refuses to store them.
    """
    ids = sorted(map(bytes.fromhex, blobs))
    algorithm = "sha1" if len(ids[0]) == 20 else "sha256"
    pack = bytearray(b"PACK" + struct.pack(">II", 2, len(ids)))
    offsets = []
    checks = []
    for object_id in ids:
        content = blobs[object_id.hex()]
        entry = _format_entry_heading(len(content)) + zlib.compress(content)
        offsets.append(len(pack))
        checks.append(zlib.crc32(entry) ^ 1)
        pack += entry
    checksum = hashlib.new(algorithm, pack, usedforsecurity=False).digest()
    fan_out = [sum(object_id[0] <= byte for object_id in ids) for byte in range(256)]
    index = b"\xfftOc" + struct.pack(">257I", 2, *fan_out) + b"".join(ids)
    index += struct.pack(f">{2 * len(ids)}I", *checks, *offsets) + checksum
    folder.mkdir(parents=True)
    (folder / "pack-stand-ins.pack").write_bytes(pack + checksum)
    (folder / "pack-stand-ins.idx").write_bytes(index + hashlib.new(algorithm, index, usedforsecurity=False).digest())


def _format_entry_heading(size: int) -> bytes:
    """Return a blob's type and size: four bits of the size in the first byte, and seven in each further one."""
    heading = [_BLOB << 4 | size & 0x0F]
    size >>= 4
    while size:
        heading[-1] |= 0x80
        heading.append(size & 0x7F)
        size >>= 7
    return bytes(heading)
