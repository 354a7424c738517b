"""Keep a running command from the files that others save meanwhile.

A mount covers only the file that was there at the start, and falls away when that is replaced. So the process of
`write_tracer.py` also puts each paused call to this guard. It refuses a change to a protected path, whichever file is
there now. About a secret file, or one that somebody else has changed, it asks Remit, which may answer with a copy that
holds stand-ins. It opens such a file itself and hands it over, so that the command gets the version that was checked.

`guard_channel.py` is Remit's end. Like the tracer, this file imports as little as it can, and nothing of Remit's.
"""

# ruff: noqa: PTH115 (importing pathlib would slow every command)

import _struct
import ctypes
import errno
import marshal
import os
import select
import stat

_INOTIFY_MODIFY = 0x2
_INOTIFY_CLOSE_WRITE = 0x8
_INOTIFY_MOVED_TO = 0x80
_INOTIFY_EVENT_BYTES = 16
_OPENAT2 = ctypes.c_long(437)
_RESOLVE_NO_SYMLINKS_IN_ROOT = 0x04 | 0x10
_HOW = _struct.pack("QQQ", os.O_PATH | os.O_NOFOLLOW, 0, _RESOLVE_NO_SYMLINKS_IN_ROOT)
_HOW_SIZE = ctypes.c_long(len(_HOW))
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC
_NOT_SCANNED = ("/node_modules/", "/.venv/", "/__pycache__/", "/.git/objects/")
_MOST_LINKS = 40

_libc = ctypes.CDLL(None, use_errno=True)


class RefusedError(Exception):
    """The call must fail with this error number."""

    def __init__(self, number: int) -> None:
        self.number = number


class OwnFiles:
    """Tells which files the command wrote, and nobody else has written since.

    inotify does not say who writes. So each write that the command announces is counted, and any other is not its own.
    """

    def __init__(self) -> None:
        self.inotify: int = _libc.inotify_init1(os.O_NONBLOCK)
        self.news: list[tuple[str, bool]] = []  # each file that became the command's own, or ceased to be
        self._paths: dict[tuple[int, bytes], str] = {}
        self._pending: dict[tuple[int, bytes], list[int]] = {}  # by folder's watch and name: the events still to come

    def _key(self, path: str) -> tuple[int, bytes]:
        folder, _, name = os.fsencode(path).rpartition(b"/")
        events = _INOTIFY_MODIFY | _INOTIFY_CLOSE_WRITE | _INOTIFY_MOVED_TO
        return _libc.inotify_add_watch(self.inotify, folder, events), name

    def add(self, path: str, event: int | None) -> None:
        """Note that the command is about to write the file, and the event by which that will end."""
        key = self._key(path)
        self.catch_up()
        if key[0] < 0:
            return
        if self._paths.get(key) != path:
            self._paths[key] = path
            self.news.append((path, True))
        pending = self._pending.setdefault(key, [])
        if event:
            pending.append(event)

    def has(self, path: str) -> bool:
        if not self._pending:
            return False
        self.catch_up()
        return self._key(path) in self._pending

    def catch_up(self) -> None:
        while True:
            try:
                events = os.read(self.inotify, 65_536)
            except OSError:
                return
            start = 0
            while start < len(events):
                watch, event, _, size = _struct.unpack_from("iIII", events, start)
                start += _INOTIFY_EVENT_BYTES + size
                if watch < 0:  # events were lost
                    for key in list(self._pending):
                        self._disown(key)
                self._note((watch, events[start - size : start].rstrip(b"\0")), event)

    def _note(self, key: tuple[int, bytes], event: int) -> None:
        pending = self._pending.get(key, [])
        if event in pending:
            pending.remove(event)
        elif not (event == _INOTIFY_MODIFY and _INOTIFY_CLOSE_WRITE in pending):
            self._disown(key)

    def _disown(self, key: tuple[int, bytes]) -> None:
        if key in self._pending:
            del self._pending[key]
            self.news.append((self._paths.pop(key), False))


class FileGuard:
    """Judges the calls of one command. Its methods raise RefusedError."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        with open(f"{folder}/guard", "rb") as file:
            orders = marshal.loads(file.read())
        self._roots: tuple[str, ...] = orders["roots"]
        self._access: dict[str, str] = orders["access"]
        self._protected: tuple[str, ...] = orders["protected"]
        self._hidden: set[str] = orders["hidden"]
        self._skipped: tuple[str, ...] = orders["skipped"]
        self._copies: set[tuple[int, int]] = orders["copies"]
        self._has_real_secrets: bool = orders["has_real_secrets"]
        self._guarded_folders: tuple[str, ...] = orders["guarded_folders"]
        self._plain: set[str] = orders["plain"]  # the stamps of the ordinary files
        self._toolchains: tuple[bytes, ...] = orders["toolchains"]
        self._started: int = orders["started"]
        self._answers_by_file: dict[tuple[str, str], str] = {}
        self.own = OwnFiles()
        self._mounts: select.poll | None = None
        self._user = os.getuid()
        self._answers = os.open(f"{folder}/answers", os.O_RDONLY | os.O_NONBLOCK)
        os.set_blocking(self._answers, True)
        self._questions = os.open(f"{folder}/questions", os.O_WRONLY | os.O_NONBLOCK)

    def report(self, news: str) -> None:
        """Tell Remit that the guard has "started", or that a call went ahead "unseen"."""
        try:
            os.write(self._questions, f"{news}\0".encode())
        except OSError:  # Remit has died
            return

    def wait_for_mounts(self, thread: int) -> None:
        """If a mount has fallen away, hold the call until Remit has put it back or has stopped the command."""
        if not self._mounts:
            table = os.open(f"/proc/{thread}/mountinfo", os.O_RDONLY)
            self._mounts = select.poll()
            self._mounts.register(table, select.POLLPRI)
        elif not self._mounts.poll(0):
            return
        self._ask("", "mounts")

    def is_plain_read(self, thread: int, folder: int, path: bytes) -> bool:
        """Whether the path is a toolchain's, or an ordinary file's that is as it was. Most calls end here, quickly."""
        if path.startswith(self._toolchains) and b".." not in path:
            return True
        if path.startswith(b"/"):
            start = b"/proc/%d/root" % thread
        else:
            start = b"/proc/%d/cwd/" % thread if folder < 0 else b"/proc/%d/fd/%d/" % (thread, folder)
        try:
            status = os.stat(start + path, follow_symlinks=False)  # noqa: PTH116
        except OSError:
            return False
        return _stamp(status) in self._plain

    def open(self, thread: int, path: bytes, flags: int) -> int | None:
        """Judge an `open`. Returns the file to hand over, or None if the call can go ahead by itself."""
        is_exclusive = flags & os.O_CREAT and flags & os.O_EXCL
        place, handle = self._locate(thread, path, follow=not (flags & os.O_NOFOLLOW or is_exclusive))
        try:
            if not place.startswith(self._roots):
                return None
            if handle is None:
                if not flags & os.O_CREAT:
                    raise RefusedError(errno.ENOENT)  # or it could appear before the call goes on
                self._check_not_protected(place, errno.EROFS)
                self._note_write(place, _INOTIFY_CLOSE_WRITE)
                return None
            if is_exclusive:
                raise RefusedError(errno.EEXIST)
            return self._open_existing(place, handle, flags)
        finally:
            if handle is not None:
                os.close(handle)

    def _open_existing(self, place: str, handle: int, flags: int) -> int | None:
        status = os.fstat(handle)
        if not stat.S_ISREG(status.st_mode):
            return None
        if place in self._hidden:
            raise RefusedError(errno.EACCES)
        source = f"/proc/self/fd/{handle}"
        is_copy = (status.st_dev, status.st_ino) in self._copies
        if flags & _WRITING and not is_copy:
            self._check_not_protected(place, errno.EROFS)
            self._check_holds_no_secret(place, handle, errno.EROFS)
            self._note_write(place, _INOTIFY_CLOSE_WRITE)
            return None
        if self._is_skipped(place) and not is_copy:
            return None
        answer = "" if is_copy else self._judge(place, status)
        if answer:
            source = f"{self._folder}/{answer}"
        needed = stat.S_IWUSR if flags & _WRITING else stat.S_IRUSR
        if status.st_uid == self._user and not status.st_mode & needed:  # if this is root, the command has less right
            raise RefusedError(errno.EACCES)
        if status.st_uid != self._user and not (answer or is_copy):
            return None
        try:
            return os.open(source, flags & ~(os.O_NOFOLLOW | os.O_CREAT))
        except OSError as error:
            raise RefusedError(error.errno or errno.EACCES) from None

    def change(self, thread: int, call: str, paths: list[bytes], *, follow: bool) -> None:
        """Judge any other call that changes these paths."""
        place = ""
        for path in paths:
            place, handle = self._locate(thread, path, follow=follow and not call.startswith("link"))
            try:
                if not place.startswith(self._roots):
                    continue
                if handle is not None and call.startswith(("mk", "symlink")):
                    raise RefusedError(errno.EEXIST)
                is_removal = call.startswith(("rename", "unlink", "rmdir"))
                number = errno.EBUSY if is_removal and place in self._access else errno.EROFS
                self._check_not_protected(place, errno.EXDEV if call.startswith("link") else number)
                if handle is not None and call.startswith(("rename", "link", "unlink", "truncate")):
                    self._check_holds_no_secret(place, handle, errno.EBUSY)
            finally:
                if handle is not None:
                    os.close(handle)
        if call.startswith(("rename", "link")) and place.startswith(self._roots):
            self._note_write(place, _INOTIFY_MOVED_TO if call.startswith("rename") else None)

    def _locate(self, thread: int, path: bytes, *, follow: bool) -> tuple[str, int | None]:
        """Find a path as the caller would. Returns it without links, and a handle on it if it exists.

        The path is empty if it leads nowhere, for another reason than a missing name.
        """
        root = os.open(f"/proc/{thread}/root", os.O_PATH)
        try:
            handle = _libc.syscall(_OPENAT2, ctypes.c_long(root), path, _HOW, _HOW_SIZE)
            is_link = handle >= 0 and follow and stat.S_ISLNK(os.fstat(handle).st_mode)
            if is_link:
                os.close(handle)
            if is_link or (handle < 0 and ctypes.get_errno() in (errno.ELOOP, errno.EAGAIN)):
                path = _without_links(thread, root, path, follow=follow)
                handle = _libc.syscall(_OPENAT2, ctypes.c_long(root), path, _HOW, _HOW_SIZE)
            if handle < 0 and ctypes.get_errno() != errno.ENOENT:
                if ctypes.get_errno() in (
                    errno.ENAMETOOLONG,
                    errno.EACCES,
                ):  # from its own folder, the caller may succeed
                    self.report("unseen")
                return "", None
            return os.path.normpath(os.fsdecode(b"/" + path.lstrip(b"/"))), None if handle < 0 else handle
        finally:
            os.close(root)

    def _access_at(self, place: str) -> str | None:
        while place and place not in self._access:
            place = place.rpartition("/")[0]
        return self._access.get(place)

    def _check_not_protected(self, place: str, number: int) -> None:
        if f"{place}/".startswith(self._protected) and self._access_at(place) != "write":
            raise RefusedError(number)

    def _check_holds_no_secret(self, place: str, handle: int, number: int) -> None:
        status = os.fstat(handle)
        is_file = stat.S_ISREG(status.st_mode) and (status.st_dev, status.st_ino) not in self._copies
        if is_file and self._judge(place, status).startswith("secret"):
            raise RefusedError(number)

    def _is_skipped(self, place: str) -> bool:
        """Whether snapshots do not look for secrets there either."""
        return place.startswith(self._skipped) or any(map(place.__contains__, _NOT_SCANNED))

    def _note_write(self, place: str, event: int | None) -> None:
        if not self._is_skipped(place):
            self.own.add(place, event)

    def _judge(self, place: str, status: os.stat_result) -> str:
        """Return the name of the copy that the command gets for the file, or nothing if it gets the file."""
        stamp = _stamp(status)
        if self._has_real_secrets or stamp in self._plain or self._is_skipped(place) or self.own.has(place):
            return ""
        if status.st_ctime_ns < self._started and place.startswith(self._guarded_folders):
            return ""  # it was searched before the start, though snapshots may leave it out
        if (place, stamp) not in self._answers_by_file:
            copy, judged = self._ask(place, "file")
            if not copy and judged != stamp:  # Remit saw a later version, so its answer is not about this one
                copy, _ = self._ask(place, "copy")
            self._answers_by_file[place, stamp] = copy
        return self._answers_by_file[place, stamp]

    def _ask(self, place: str, question: str) -> tuple[str, str]:
        """Have Remit look at a file. Returns the name of its copy, if any, and the stamp of what Remit saw."""
        try:
            os.write(self._questions, os.fsencode(f"{question} {place}\0"))
            copy, separator, stamp = os.read(self._answers, 4096).decode().partition(":")
        except OSError:  # Remit has died
            raise RefusedError(errno.EACCES) from None
        if not separator:
            raise RefusedError(errno.EACCES)
        return copy, stamp


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_mtime_ns} {status.st_ctime_ns} {status.st_size} {status.st_ino}"


def _without_links(thread: int, root: int, path: bytes, *, follow: bool) -> bytes:
    """Resolve a path's links one by one, since the kernel would take `/proc/self` to mean this process."""
    done = b""
    rest = path.split(b"/")[::-1]
    links = 0
    while rest and links < _MOST_LINKS:
        name = rest.pop()
        if name == b"..":
            done = done.rpartition(b"/")[0]
        elif name not in (b"", b"."):
            place = done + b"/" + name
            target = _link_target(thread, root, place) if rest or follow else b""
            if not target:
                done = place
                continue
            links += 1
            rest += target.split(b"/")[::-1]
            if target.startswith(b"/"):
                done = b""
    return done or b"/"


def _link_target(thread: int, root: int, place: bytes) -> bytes:
    try:
        for own in (b"/proc/self/", b"/proc/thread-self/"):
            if place.startswith(own):
                return os.readlink(b"/proc/%d/%s" % (thread, place.removeprefix(own)))
        return os.readlink(place[1:], dir_fd=root)
    except OSError:  # it is no link
        return b""
