"""The few things with Linux namespaces that bubblewrap cannot do.

This file is run as a script, once for every command, so it imports as little as it can, and nothing of Remit's.

    hold                           keep a network alive, and hand out sockets that belong to it
    enter PID NETWORK LOG [LINK FILE]... -- BWRAP...   start a sandbox below the holder's namespaces
    protect PID PATH...            make paths read-only in a sandbox that is already running
"""

import ctypes
import os
import sys

_NEW_MOUNT_NAMESPACE = 0x20000
_RECURSIVE_SLAVE = 0x4000 | 0x80000
_CURRENT_FOLDER = -100
_NO_FOLLOW = 0x100
_EMPTY_PATH = 0x1000
_RECURSIVE = 0x8000
_CLONE_TREE = 1
_FROM_EMPTY_PATH = 4
_READ_ONLY = 1
_NO_SETUID = 2
_NO_DEVICES = 4
# These system calls have the same numbers on every architecture that Remit runs on.
_OPEN_TREE = 428
_MOVE_MOUNT = 429
_MOUNT_SETATTR = 442
_GET_OWNING_NAMESPACE = 0xB701
_SIGPIPE = 13
_SIGXFSZ = 25


def _call(name: str, *arguments: object) -> int:
    """Call a function of the C library. Raises OSError."""
    words = [ctypes.c_long(argument) if isinstance(argument, int) else argument for argument in arguments]
    result: int = getattr(ctypes.CDLL(None, use_errno=True), name)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _join(pid: str, kind: str) -> None:
    _call("setns", os.open(f"/proc/{pid}/ns/{kind}", os.O_RDONLY), 0)


def _set_read_only(folder: int, path: bytes, flags: int) -> None:
    attributes = (ctypes.c_uint64 * 4)(_READ_ONLY | _NO_SETUID | _NO_DEVICES, 0, 0, 0)
    _call("syscall", _MOUNT_SETATTR, folder, path, flags, attributes, ctypes.sizeof(attributes))


def _mount_read_only(source: str, target: str) -> None:
    """Mount a file, folder or link over the target. A link is mounted as itself, and not followed."""
    flags = _CLONE_TREE | _NO_FOLLOW | _RECURSIVE | os.O_CLOEXEC
    tree = _call("syscall", _OPEN_TREE, _CURRENT_FOLDER, os.fsencode(source), flags)
    _set_read_only(tree, b"", _EMPTY_PATH | _RECURSIVE)
    _call("syscall", _MOVE_MOUNT, tree, b"", _CURRENT_FOLDER, os.fsencode(target), _FROM_EMPTY_PATH)


def hold() -> None:
    """Answer each byte on standard input with a new TCP socket, until Remit closes it or dies."""
    import socket

    channel = socket.socket(fileno=0)
    channel.sendall(str(os.getpid()).encode())
    while version := channel.recv(1):
        try:
            with socket.socket(socket.AF_INET6 if version == b"6" else socket.AF_INET) as fresh:
                socket.send_fds(channel, [b"+"], [fresh.fileno()])
        except OSError:
            channel.sendall(b"-")


def enter(pid: str, network: str, log: str, *rest: str) -> None:
    """Become bubblewrap, inside the holder's network if `network` is "join". Its writes are listed in `log`.

    Each FILE appears there as its LINK. Git replaces its settings by a rename, which no mounted file allows, but it
    follows a link first. Whatever cannot be arranged is shut instead: the file is read-only, or there is no network.
    """
    divider = rest.index("--")
    pairs = list(zip(rest[:divider:2], rest[1:divider:2], strict=True))
    bubblewrap = list(rest[divider + 1 :])
    sys.path.append(os.path.dirname(__file__))  # noqa: PTH120
    tracer = __import__("write_tracer")
    channel = tracer.start(log, bubblewrap[0]) if log else None
    joined = False
    try:
        _join(pid, "user")
        if network == "join":
            _join(pid, "net")
        joined = True
        _call("unshare", _NEW_MOUNT_NAMESPACE)
        _call("mount", None, b"/", None, _RECURSIVE_SLAVE, None)
        while pairs:
            _mount_read_only(*pairs[-1])
            pairs.pop()
    except OSError as error:
        options = [word for _, file in pairs for word in ("--ro-bind", file, file)]
        if network == "join" and not joined:
            print(f"[This command has no network, since it cannot join the conversation's: {error}]", flush=True)
            options.append("--unshare-net")
        end_of_options = bubblewrap.index("--")
        bubblewrap[end_of_options:end_of_options] = options
    try:
        if channel:
            tracer.attach(channel)
    except OSError:  # the log stays empty, which says that nothing is known
        pass
    for number in (_SIGPIPE, _SIGXFSZ):  # Python ignores these, and the command would inherit that
        _call("signal", number, 0)
    os.execv(bubblewrap[0], bubblewrap)


def protect(pid: str, *paths: str) -> None:
    """Make the paths read-only in the mount namespace of the process."""
    mounts = os.open(f"/proc/{pid}/ns/mnt", os.O_RDONLY)
    _call("setns", _call("ioctl", mounts, _GET_OWNING_NAMESPACE), 0)
    _call("setns", mounts, 0)
    for path in paths:
        try:  # changing the mount itself also binds a process that has the folder open already
            _set_read_only(_CURRENT_FOLDER, os.fsencode(path), _RECURSIVE | _NO_FOLLOW)
        except OSError:
            _mount_read_only(path, path)


if __name__ == "__main__":
    mode, *mode_arguments = sys.argv[1:]
    if mode == "hold":
        hold()
    elif mode == "enter":
        enter(*mode_arguments)
    else:
        protect(*mode_arguments)
