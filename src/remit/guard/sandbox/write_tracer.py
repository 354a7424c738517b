"""Log the paths that a sandboxed command changes, so that undo can tell its changes from the owner's.

Linux pauses each such system call until a small process outside the sandbox has logged its path (see
seccomp_unotify(2)). That process outlives a killed Remit, and ends the log with the state of every path. It also
puts each of these calls, and each `open`, to `file_guard.py`, which may refuse it.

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
OWN = b"O"  # the command writes the file's content
DISOWNED = b"D"  # and since then somebody else has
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
_NO_CONTENT = os.O_DIRECTORY | os.O_PATH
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
_RECEIVE = ctypes.c_ulong(0xC0502100)
_SEND = ctypes.c_ulong(0xC0182101)
_ADD_FILE = ctypes.c_ulong(0x40182103)
_AND_SEND = 2
_SET_FLAGS = ctypes.c_ulong(0x40082104)
_CONTINUE = 1
_SAME_CPU = 1
_CURRENT_FOLDER = -100
_RESOLVE_IN_ROOT = 0x10
_MOST_LINKS = 40
_LONGEST_PATH = 4096

_libc = ctypes.CDLL(None, use_errno=True)
_file_guard = __import__("file_guard")
_BUFFER = ctypes.create_string_buffer(256)
_LOCAL = (ctypes.c_size_t * 2)(ctypes.addressof(_BUFFER), len(_BUFFER))
_REMOTE = (ctypes.c_size_t * 2)(0, len(_BUFFER))
_ONE = ctypes.c_ulong(1)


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
            tests = [(_JUMP_IF_ANY_BIT, 1, 0, _WRITING), (_JUMP_IF_ANY_BIT, 1, 0, _NO_CONTENT)]
            steps = [load_flags, *tests, *steps, (_RETURN, 0, 0, _ALLOW)]
        program += [(_JUMP_IF_EQUAL, 0, len(steps), number), *steps]
    return [*program, (_RETURN, 0, 0, _ALLOW)]


def start(log: str, bubblewrap: str) -> _socket.socket | None:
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
            _Tracer(log, bubblewrap, theirs).run()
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

    def __init__(self, log: str, bubblewrap: str, channel: _socket.socket) -> None:
        self._log = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o600)
        self._channel = channel
        self._calls = _calls_by_number()
        self._logged: set[bytes] = set()
        self._plain_folders: set[bytes] = set()  # whose paths hold no link
        self._has_given_up = False
        self._starters = [os.stat(program) for program in ("/proc/self/exe", bubblewrap)]  # noqa: PTH116
        self._has_begun = False
        self._guard = _file_guard.FileGuard(log.rpartition("/")[0])
        self._calls_only = select.poll()
        self._calls_and_writes = select.poll()
        self._can_send_with_file = _kernel_version() >= (5, 14)

    def run(self) -> None:
        """Log each paused system call and answer it, until the command has ended."""
        self._channel.send(b"+")
        listener = _struct.unpack("i", self._channel.recvmsg(1, 64)[1][0][2])[0]
        _libc.ioctl(listener, _SET_FLAGS, ctypes.c_ulong(_SAME_CPU))  # quicker, where Linux has it
        self._calls_only.register(listener, select.POLLIN)
        self._calls_and_writes.register(listener, select.POLLIN)
        if self._guard.own.inotify >= 0:
            self._calls_and_writes.register(self._guard.own.inotify, select.POLLIN)
        self._write(STARTED)
        self._guard.report("started")
        request = ctypes.create_string_buffer(80)
        while self._wait_for_call(listener):
            request.raw = bytes(80)
            if _libc.ioctl(listener, _RECEIVE, request) != 0:
                continue
            request_id, thread, _, number, _, _, *arguments = _struct.unpack("QIIiIQ6Q", request.raw)
            call = self._calls[number]
            if self._is_setting_up(thread) or self._is_plain_read(thread, call, arguments):
                _libc.ioctl(listener, _SEND, _struct.pack("QqiI", request_id, 0, 0, _CONTINUE))
            else:
                self._answer(listener, request_id, thread, call, arguments)
        self._write_stamps()

    def _wait_for_call(self, listener: int) -> bool:
        """Wait for a call, and meanwhile log who writes the command's files. Returns False when it has ended."""
        own = self._guard.own
        ready = dict(self._calls_and_writes.poll())
        while own.inotify in ready:
            own.catch_up()
            self._log_ownership()
            # The short wait lets a stream of small writes gather into one event.
            ready = dict(self._calls_only.poll(1) or self._calls_and_writes.poll())
        return bool(ready[listener] & select.POLLIN)

    def _is_setting_up(self, thread: int) -> bool:
        """Whether the call is bubblewrap's, before the command has begun. Its first call is by another program."""
        if not self._has_begun:
            try:
                program = os.stat(f"/proc/{thread}/exe")  # noqa: PTH116
                self._has_begun = not any(os.path.samestat(program, other) for other in self._starters)
            except OSError:
                return False
        return not self._has_begun

    def _is_plain_read(self, thread: int, call: str, arguments: list[int]) -> bool:
        if call != "openat" or arguments[2] & _WRITING:
            return False
        try:
            path = _read_path(thread, arguments[1])
        except OSError:
            return False
        return bool(self._guard.is_plain_read(thread, ctypes.c_int(arguments[0]).value, path))

    def _answer(self, listener: int, request_id: int, thread: int, call: str, arguments: list[int]) -> None:
        """Let the call continue, make it fail, or give it the file that the guard has opened."""
        answer = (0, 0, _CONTINUE)
        try:
            flags = _open_flags(thread, call, arguments)
            file = self._handle_call(thread, call, arguments, flags)
            if file is not None:
                send = _AND_SEND if self._can_send_with_file else 0
                order = _struct.pack("QIIII", request_id, send, file, 0, (flags or 0) & os.O_CLOEXEC)
                number = _libc.ioctl(listener, _ADD_FILE, order)
                answer = (number, 0, 0) if number >= 0 else (0, -ctypes.get_errno(), 0)
                os.close(file)
                if send and number >= 0:
                    return
        except _file_guard.RefusedError as refusal:
            answer = (0, -refusal.number, 0)
        except PermissionError:  # the caller lets nobody look into it
            self._guard.report("unseen")
            if call not in _FLAGS_ARGUMENT or arguments[_FLAGS_ARGUMENT[call]] & _WRITING:
                self._give_up()
        except OSError as error:  # else the caller has died, or its arguments are bad and the call will fail
            if error.errno == errno.ENAMETOOLONG:
                self._guard.report("unseen")
        _libc.ioctl(listener, _SEND, _struct.pack("QqiI", request_id, *answer))

    def _log_ownership(self) -> None:
        news = self._guard.own.news
        for path, is_own in news:
            self._write((OWN if is_own else DISOWNED) + os.fsencode(path))
        news.clear()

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

    def _handle_call(self, thread: int, call: str, arguments: list[int], flags: int | None) -> int | None:
        """Put the call to the guard, and log what it changes. Returns the file that it gets, if the guard opened it."""
        paths = []
        for folder_index, path_index in _CALLS[call][2]:
            folder = _CURRENT_FOLDER if folder_index is None else ctypes.c_int(arguments[folder_index]).value
            address = 0 if path_index is None else arguments[path_index]
            path = _read_path(thread, address) if address else b""
            path = _absolute_path(thread, folder, path)
            if not path.startswith(_NOT_FILES):
                paths.append(path)
        if not paths:
            return None
        follow = not call.startswith(_NEVER_FOLLOW)
        file: int | None = None
        self._guard.wait_for_mounts(thread)
        try:
            if flags is None:
                self._guard.change(thread, call, paths, follow=follow)
            elif not flags & _NO_CONTENT:
                file = self._guard.open(thread, paths[0], flags)
        finally:
            self._log_ownership()
        if flags is None or flags & _WRITING:
            for path in paths:
                self._log_change(thread, call, path, follow=follow)
        if call.startswith(_MAY_PLACE_A_LINK):
            self._plain_folders.clear()
        return file

    def _log_change(self, thread: int, call: str, path: bytes, *, follow: bool) -> None:
        for place in self._resolve(thread, path, follow=follow):
            record = (TREE if call.startswith("rename") else FILE) + place
            if record not in self._logged:
                self._logged.add(record)
                self._write(record)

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


def _open_flags(thread: int, call: str, arguments: list[int]) -> int | None:
    """Return the flags of a call that opens a file, and None for any other call."""
    if call in _FLAGS_ARGUMENT:
        return arguments[_FLAGS_ARGUMENT[call]] & 0x7FFFFFFF
    if call == "openat2":
        return int.from_bytes(_read_memory(thread, arguments[2], 4), "little") & 0x7FFFFFFF
    return os.O_WRONLY | os.O_CREAT | os.O_TRUNC if call == "creat" else None


def _read_path(thread: int, address: int) -> bytes:
    _REMOTE[0] = address
    count = _libc.process_vm_readv(thread, _LOCAL, _ONE, _REMOTE, _ONE, None)  # quicker, where it is allowed
    path = _BUFFER.value
    if len(path) < count:
        return path
    return _read_memory(thread, address, _LONGEST_PATH).partition(b"\0")[0]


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
        base = os.readlink(b"/proc/%d/%s" % (thread, start))  # noqa: PTH115
        path = base + b"/" + path if path else base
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
