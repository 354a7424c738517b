"""Log the paths that a sandboxed command changes, so that undo can tell its changes from the owner's.

Linux pauses each such system call until a small process outside the sandbox has logged its path (see
seccomp_unotify(2)). That process outlives a killed Remit, and ends the log with the state of every path.

The log is a row of records, each a letter and a text ending in a null byte. `write_log.py` reads it. This file is
loaded by `namespaces.py` once for every command, so it imports as little as it can, and nothing of Remit's.
"""

import _socket
import _struct
import ctypes
import errno
import os
import select

STARTED = b"S"
FILE = b"F"
TREE = b"T"
STAMP = b"M"
ENDED = b"E"

# Each call's number on x86_64 and on aarch64, and the places of its (folder, path) arguments.
_CALLS: dict[str, tuple[int, int | None, tuple[tuple[int | None, int | None], ...]]] = {
    "open": (2, None, ((None, 0),)),
    "openat": (257, 56, ((0, 1),)),
    "openat2": (437, 437, ((0, 1),)),
    "creat": (85, None, ((None, 0),)),
    "truncate": (76, 45, ((None, 0),)),
    "rename": (82, None, ((None, 0), (None, 1))),
    "renameat": (264, 38, ((0, 1), (2, 3))),
    "renameat2": (316, 276, ((0, 1), (2, 3))),
    "mkdir": (83, None, ((None, 0),)),
    "mkdirat": (258, 34, ((0, 1),)),
    "rmdir": (84, None, ((None, 0),)),
    "unlink": (87, None, ((None, 0),)),
    "unlinkat": (263, 35, ((0, 1),)),
    "link": (86, None, ((None, 0), (None, 1))),
    "linkat": (265, 37, ((0, 1), (2, 3))),
    "symlink": (88, None, ((None, 1),)),
    "symlinkat": (266, 36, ((1, 2),)),
    "mknod": (133, None, ((None, 0),)),
    "mknodat": (259, 33, ((0, 1),)),
    "chmod": (90, None, ((None, 0),)),
    "fchmod": (91, 52, ((0, None),)),
    "fchmodat": (268, 53, ((0, 1),)),
    "fchmodat2": (452, 452, ((0, 1),)),
    "utime": (132, None, ((None, 0),)),
    "utimes": (235, None, ((None, 0),)),
    "utimensat": (280, 88, ((0, 1),)),
}
_FLAGS_ARGUMENT = {"open": 1, "openat": 2}
_NEVER_FOLLOW = ("rename", "mk", "rmdir", "unlink", "symlink")
_MAY_PLACE_A_LINK = ("rename", "link", "symlink")
_NOT_FILES = (b"/newroot/", b"/dev/null")  # the first is where bubblewrap builds the sandbox
_MACHINES = {"x86_64": (0xC000003E, 317), "aarch64": (0xC00000B7, 277)}  # its audit number, and that of seccomp()
_IO_URING_SETUP = 425
_OPENAT2 = 437
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_LOAD = 0x20
_JUMP_IF_EQUAL = 0x15
_JUMP_IF_ANY_BIT = 0x45
_RETURN = 0x06
_ALLOW = 0x7FFF0000
_NOTIFY = 0x7FC00000
_FAIL = 0x50000
_SET_FILTER = 1
_ALLOW_SPECULATION = 4
_NEW_LISTENER = 8
_WAIT_KILLABLE = 32
_RECEIVE = 0xC0502100
_SEND = 0xC0182101
_SET_FLAGS = 0x40082104
_CONTINUE = 1
_SAME_CPU = 1
_CURRENT_FOLDER = -100
_RESOLVE_IN_ROOT = 0x10
_MOST_LINKS = 40
_LONGEST_PATH = 4096

_libc = ctypes.CDLL(None, use_errno=True)


def _system_call(*arguments: object) -> int:
    result: int = _libc.syscall(
        *(ctypes.c_long(argument) if isinstance(argument, int) else argument for argument in arguments)
    )
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _kernel_version() -> tuple[int, ...]:
    return tuple(int(part) for part in os.uname().release.split("-")[0].split(".")[:2])


def _calls_by_number() -> dict[int, str]:
    is_arm = os.uname().machine == "aarch64"
    numbers = {name: on_arm if is_arm else on_intel for name, (on_intel, on_arm, _) in _CALLS.items()}
    return {number: name for name, number in numbers.items() if number is not None}


def _build_filter(architecture: int) -> list[tuple[int, int, int, int]]:
    """Build the BPF program. io_uring could open files unseen; programs do without it, as they do in Docker."""
    program = [(_LOAD, 0, 0, 4), (_JUMP_IF_EQUAL, 1, 0, architecture), (_RETURN, 0, 0, _ALLOW), (_LOAD, 0, 0, 0)]
    program += [(_JUMP_IF_EQUAL, 0, 1, _IO_URING_SETUP), (_RETURN, 0, 0, _FAIL | errno.ENOSYS)]
    for number, name in _calls_by_number().items():
        steps = [(_RETURN, 0, 0, _NOTIFY)]
        if name in _FLAGS_ARGUMENT:
            load_flags = (_LOAD, 0, 0, 16 + 8 * _FLAGS_ARGUMENT[name])
            steps = [load_flags, (_JUMP_IF_ANY_BIT, 0, 1, _WRITING), *steps, (_RETURN, 0, 0, _ALLOW)]
        program += [(_JUMP_IF_EQUAL, 0, len(steps), number), *steps]
    return [*program, (_RETURN, 0, 0, _ALLOW)]


def start(log: str) -> _socket.socket | None:
    """Start the logging process. Returns the channel to it, or None if this system cannot trace."""
    if os.uname().machine not in _MACHINES or _kernel_version() < (5, 9):
        return None
    ours, theirs = _socket.socketpair()
    child = os.fork()
    if child:
        os.waitpid(child, 0)
        theirs.close()
        return ours
    try:
        if not os.fork():  # the grandchild is no process of the command's
            ours.close()
            _detach()
            _Tracer(log, theirs).run()
    finally:
        os._exit(0)


def attach(channel: _socket.socket) -> None:
    """Have this process, and all that it starts, traced. Raises OSError."""
    architecture, seccomp = _MACHINES[os.uname().machine]
    if not channel.recv(1):
        raise OSError("The logging process did not start.")
    steps = _build_filter(architecture)
    code = ctypes.create_string_buffer(b"".join(_struct.pack("HBBI", *step) for step in steps))
    flags = _NEW_LISTENER | _ALLOW_SPECULATION
    if _kernel_version() >= (5, 19):
        flags |= _WAIT_KILLABLE
    listener = _system_call(seccomp, _SET_FILTER, flags, _struct.pack("HP", len(steps), ctypes.addressof(code)))
    channel.sendmsg([b"+"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, _struct.pack("i", listener))])


def _detach() -> None:
    """Leave the command's session, output and folder, and spoil the variable by which its processes are killed."""
    os.setsid()
    os.chdir("/")
    os.closerange(0, 3)
    _libc.getenv.restype = ctypes.c_void_p
    marker = _libc.getenv(b"REMIT_PROCESS")
    if marker:
        ctypes.memset(marker, ord("-"), 1)


class _Tracer:
    """The logging process."""

    def __init__(self, log: str, channel: _socket.socket) -> None:
        self._log = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o600)
        self._channel = channel
        self._calls = _calls_by_number()
        self._logged: set[bytes] = set()
        self._plain_folders: set[bytes] = set()  # whose paths hold no link
        self._has_given_up = False

    def run(self) -> None:
        """Log each paused system call and let it continue, until the command has ended."""
        self._channel.send(b"+")
        listener = _struct.unpack("i", self._channel.recvmsg(1, 64)[1][0][2])[0]
        _libc.ioctl(listener, ctypes.c_ulong(_SET_FLAGS), ctypes.c_ulong(_SAME_CPU))  # quicker, where Linux has it
        self._write(STARTED)
        poller = select.poll()
        poller.register(listener, select.POLLIN)
        request = ctypes.create_string_buffer(80)
        while poller.poll()[0][1] & select.POLLIN:
            request.raw = bytes(80)
            if _libc.ioctl(listener, ctypes.c_ulong(_RECEIVE), request) == 0:
                request_id, thread, _, number, _, _, *arguments = _struct.unpack("QIIiIQ6Q", request.raw)
                self._log_call(thread, self._calls[number], arguments)
                _libc.ioctl(listener, ctypes.c_ulong(_SEND), _struct.pack("QqiI", request_id, 0, 0, _CONTINUE))
        self._write_stamps()

    def _write(self, record: bytes) -> None:
        if self._has_given_up:
            return
        try:
            if os.write(self._log, record + b"\0") <= len(record):
                self._give_up()
        except OSError:  # the disk is full
            self._give_up()

    def _give_up(self) -> None:
        """Empty the log and stop writing. A log with a gap would mislead; an empty one says that nothing is known."""
        self._has_given_up = True
        os.ftruncate(self._log, 0)

    def _log_call(self, thread: int, call: str, arguments: list[int]) -> None:
        try:
            if call == "openat2" and not int.from_bytes(_read_memory(thread, arguments[2], 8), "little") & _WRITING:
                return
            for folder_index, path_index in _CALLS[call][2]:
                folder = _CURRENT_FOLDER if folder_index is None else ctypes.c_int(arguments[folder_index]).value
                address = 0 if path_index is None else arguments[path_index]
                path = _read_memory(thread, address, _LONGEST_PATH).partition(b"\0")[0] if address else b""
                path = _absolute_path(thread, folder, path)
                if path.startswith(_NOT_FILES):
                    continue
                for place in self._resolve(thread, path, follow=not call.startswith(_NEVER_FOLLOW)):
                    record = (TREE if call.startswith("rename") else FILE) + place
                    if record not in self._logged:
                        self._logged.add(record)
                        self._write(record)
            if call.startswith(_MAY_PLACE_A_LINK):
                self._plain_folders.clear()
        except PermissionError:
            self._give_up()
        except OSError:  # the caller has died, or its arguments are bad and the call will fail
            return

    def _resolve(self, thread: int, path: bytes, *, follow: bool) -> list[bytes]:
        """Return the path with its folders' links resolved. With `follow`, also the places that it leads to."""
        paths = []
        for _ in range(_MOST_LINKS):
            folder, _, name = path.rstrip(b"/").rpartition(b"/")
            if folder not in self._plain_folders:
                real = _real_folder(thread, folder)
                if real == folder:
                    self._plain_folders.add(folder)
                folder = real or folder
            paths.append(os.path.normpath(folder + b"/" + name))
            try:
                target = os.readlink(b"/proc/%d/root%s" % (thread, paths[-1])) if follow else b""  # noqa: PTH115
            except OSError:  # it is no link
                break
            if not target:
                break
            path = target if target.startswith(b"/") else folder + b"/" + target
        return paths

    def _write_stamps(self) -> None:
        """Log how each path stands now that the command has ended."""
        paths = {record[1:] for record in self._logged}
        for top in (record[1:] for record in self._logged if record.startswith(TREE)):
            paths.update(os.path.join(folder, name) for folder, _, names in os.walk(top) for name in names)  # noqa: PTH118
        for path in paths:
            if not os.fstat(self._log).st_nlink:  # Remit is alive, and has no use for them
                return
            try:
                status = os.lstat(path)
            except OSError:
                continue
            self._write(STAMP + b"%d %s" % (status.st_ctime_ns, path))
        self._write(ENDED)


def _read_memory(thread: int, address: int, size: int) -> bytes:
    memory = os.open(f"/proc/{thread}/mem", os.O_RDONLY)
    try:
        return os.pread(memory, size, address & (2**63 - 1))
    finally:
        os.close(memory)


def _absolute_path(thread: int, folder: int, path: bytes) -> bytes:
    """Join a call's folder and path arguments."""
    for prefix in (b"/proc/self/fd/", b"/dev/fd/"):
        if path.startswith(prefix):
            number, _, rest = path.removeprefix(prefix).partition(b"/")
            if number.isdigit():
                folder = int(number)
                path = rest
    if not path.startswith(b"/"):
        start = b"cwd" if folder == _CURRENT_FOLDER else b"fd/%d" % folder
        path = os.readlink(b"/proc/%d/%s" % (thread, start)) + b"/" + path  # noqa: PTH115
    return path


def _real_folder(thread: int, path: bytes) -> bytes | None:
    """Resolve the links in a folder's path as the caller would. Returns None if there is no such folder."""
    root = os.open(f"/proc/{thread}/root", os.O_PATH)
    try:
        how = _struct.pack("QQQ", os.O_PATH, 0, _RESOLVE_IN_ROOT)
        folder = _system_call(_OPENAT2, root, path or b"/", how, len(how))
    except OSError:
        return None
    finally:
        os.close(root)
    try:
        return os.readlink(b"/proc/self/fd/%d" % folder).rstrip(b"/")  # noqa: PTH115
    finally:
        os.close(folder)
