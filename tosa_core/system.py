"""Every call that differs between Linux, macOS and Windows. A test keeps them out of all other modules.

`import tosa_core` loads this module, so whatever is slow to import is imported where it is used.
"""

from __future__ import annotations

import contextlib
import functools
import io
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import ctypes
    import mmap

IS_LINUX = sys.platform == "linux"
# The C function with which a spinning thread gives way. LLVM finds it, like CPython's, among the loaded libraries.
YIELD_FUNCTION = "SwitchToThread" if sys.platform == "win32" else "sched_yield"

_REPLACE_ATTEMPTS, _REPLACE_PAUSE_SECONDS = 20, 0.05


# The machine


def usable_cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    if sys.platform == "win32":
        masks = _words(2)  # the process's and the machine's, which cover only one group of 64 cores
        _win32("kernel32.GetProcessAffinityMask", _THIS_PROCESS, masks, _address(masks) + 8)
        if masks[0] != masks[1]:
            return int(masks[0].bit_count())
    return os.cpu_count() or 1


def has_int8_matrices() -> bool:
    """Whether this is Linux on an Arm CPU with `i8mm`. Apple's CPUs have it too, but no faster than their `sdot`."""
    if sys.platform != "linux" or os.uname().machine != "aarch64":
        return False
    import ctypes

    second_capabilities, i8mm = 26, 1 << 13
    return bool(ctypes.CDLL(None).getauxval(ctypes.c_ulong(second_capabilities)) & i8mm)


@functools.cache
def usable_memory() -> int:
    """In bytes: the machine's, or the container's. Past the latter, Linux kills rather than refuses."""
    if sys.platform == "win32":
        status = _words(8)  # MEMORYSTATUSEX starts with its own size, and then the physical memory
        status[0] = 64
        _win32("kernel32.GlobalMemoryStatusEx", status)
        return int(status[1])
    return min([os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *cgroup_limits(Path("/"))])


def cgroup_limits(root: Path) -> Iterator[int]:
    """The memory limits of this process's control groups and of those above them, in cgroup v1 and v2."""
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            mount, file = root / "sys/fs/cgroup" / controllers, "memory.limit_in_bytes" if controllers else "memory.max"
            own = Path(group.lstrip("/"))
            for folder in own, *own.parents:
                if (limit := _text(mount / folder / file).strip()).isdecimal():
                    yield int(limit)


def _text(path: Path) -> str:
    with contextlib.suppress(OSError):
        return os.fsdecode(path.read_bytes())
    return ""


def release_pages(mapped: mmap.mmap) -> None:
    """Takes a mapped file's pages out of the process's memory. One that is read again comes back."""
    if sys.platform == "win32":
        import numpy as np

        with contextlib.suppress(OSError):  # it does this for pages that are not locked, and then reports that
            _win32("kernel32.VirtualUnlock", np.frombuffer(mapped, np.uint8).ctypes.data, len(mapped))
    else:
        import mmap

        mapped.madvise(mmap.MADV_DONTNEED)


def unload_library(library: ctypes.CDLL) -> None:
    import _ctypes

    if sys.platform == "win32":
        _ctypes.FreeLibrary(library._handle)
    else:
        _ctypes.dlclose(library._handle)


# Files


def changed_at(path: str) -> float:
    """When a file was last written, renamed or linked. An installer can set its other times back, but not this one."""
    if sys.platform == "win32":  # where st_ctime is the time of creation
        import _winapi

        times, shared_with_all = _words(5), 7  # FILE_BASIC_INFO, in ticks of 100 ns since 1601
        file = _winapi.CreateFile(path, 0, shared_with_all, 0, _winapi.OPEN_EXISTING, 0, 0)
        try:
            _win32("kernel32.GetFileInformationByHandleEx", file, 0, times, 40)
        finally:
            _winapi.CloseHandle(file)
        return float(max(times[2], times[3]) / 1e7 - 11_644_473_600)
    return os.stat(path).st_ctime  # noqa: PTH116  # a Path for each source file would slow every start


def is_private(folder: Path) -> bool:
    """Whether no one but this user and the machine's administrators can change what it holds."""
    if sys.platform == "win32":
        return _writers(folder) <= {_this_user(), *_ADMINISTRATORS, *_WHOEVER_OWNS_IT}
    status = folder.stat()
    return status.st_uid == os.geteuid() and not status.st_mode & 0o022


def copy_permissions(source: Path, target: Path) -> None:
    if sys.platform == "win32":
        with contextlib.suppress(OSError):  # FAT and some network drives keep none
            _win32("advapi32.SetFileSecurityW", str(target), _ACCESS_LIST, _security_of(source))
    else:
        target.chmod(source.stat().st_mode & 0o7777)


def replace_file(source: Path, target: Path) -> None:
    """Renames in one step. Windows refuses while either file is open, as it briefly is in a virus scanner."""
    for _ in range(_REPLACE_ATTEMPTS if sys.platform == "win32" else 0):
        with contextlib.suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(_REPLACE_PAUSE_SECONDS)
    source.replace(target)


def print_as_utf8() -> None:
    """On Windows, output to a pipe or a file is otherwise in a code page that lacks most characters."""
    if sys.platform == "win32" and "PYTHONIOENCODING" not in os.environ:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors=stream.errors)


# Processes


def at_fork(**hooks: Callable[[], object]) -> None:
    """As `os.register_at_fork`. Windows never forks."""
    if sys.platform != "win32":
        os.register_at_fork(**hooks)


def crash_reason(exit_code: int) -> str | None:
    """What killed a child process, or None if it exited."""
    if sys.platform == "win32":
        return f"exception {exit_code:#010x}" if exit_code >= 0xC000_0000 else None
    import signal

    return signal.strsignal(-exit_code) if exit_code < 0 else None


@contextlib.contextmanager
def termination_as_interrupt() -> Iterator[None]:
    """Within it SIGTERM, with which CI ends a job that is out of time, raises KeyboardInterrupt."""
    import signal
    import threading

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))
        yield


class ChildPython:
    """A Python that runs some code, in which `pipe_to_parent()` gives the other end of `pipe`. Ctrl-C spares it."""

    def __init__(self, code: str, environment: Mapping[str, str]) -> None:
        import subprocess
        from multiprocessing.connection import Pipe

        self.pipe, far_end = Pipe()
        with far_end:
            handle = far_end.fileno()
            command = [sys.executable, "-P", "-c", code, str(handle)]
            start = functools.partial(subprocess.Popen, command, stdin=subprocess.DEVNULL, env=environment)
            if sys.platform == "win32":
                os.set_handle_inheritable(handle, True)
                inherited = subprocess.STARTUPINFO(lpAttributeList={"handle_list": [handle]})
                self.process = start(startupinfo=inherited, creationflags=subprocess.CREATE_NEW_PROCESS_GROUP)
                self._job = _win32("kernel32.CreateJobObjectW", None, None)
                with contextlib.suppress(OSError):  # it has died already, which the pipe will show
                    _win32("kernel32.AssignProcessToJobObject", self._job, int(vars(self.process)["_handle"]))
            else:
                self.process = start(pass_fds=[handle], start_new_session=True)

    def kill(self) -> None:
        """Ends it, with any process that it has started."""
        if sys.platform == "win32":
            if job := vars(self).pop("_job", None):
                _win32("kernel32.TerminateJobObject", job, 1)
                _win32("kernel32.CloseHandle", job)
            self.process.kill()
        elif self.process.returncode is None:
            import signal

            with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS gives the latter for a zombie
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


def pipe_to_parent() -> Any:
    """In a `ChildPython`. The processes that it starts do not inherit the pipe, so its parent sees when it dies."""
    from multiprocessing import connection

    os.dup2(2, 1)  # what it prints must not get into its parent's JSON
    handle = int(sys.argv[1])
    if sys.platform == "win32":
        import msvcrt

        msvcrt.SetErrorMode(msvcrt.SEM_NOGPFAULTERRORBOX)  # a crash would otherwise wait for a click
        os.set_handle_inheritable(handle, False)
        return connection.PipeConnection(handle)
    os.set_inheritable(handle, False)
    return connection.Connection(handle)


if sys.platform == "win32":
    import ctypes

    _THIS_PROCESS, _THIS_PROCESS_TOKEN = -1, -4
    _OWNER, _ACCESS_LIST = 1, 4  # parts of a security descriptor
    _ADMINISTRATORS = ("S-1-5-18", "S-1-5-32-544")  # the system itself, and the group
    _WHOEVER_OWNS_IT = ("S-1-3-0", "S-1-3-4")
    # To write, append, delete a child, delete, change the permissions or the owner; and generic "all" and "write".
    _RIGHTS_TO_CHANGE = 0x2 | 0x4 | 0x40 | 0x1_0000 | 0x4_0000 | 0x8_0000 | 0x1000_0000 | 0x4000_0000
    _DENIES, _EVERYONE = 1, "S-1-1-0"

    def _win32(name: str, *arguments: Any) -> int:
        """Calls a function that takes pointers and integers, and returns a handle or a BOOL. Zero raises OSError."""
        words = (ctypes.c_void_p(each) if isinstance(each, int) else each for each in arguments)
        if not (result := _function(name)(*words)):  # a handle has 32 significant bits
            raise ctypes.WinError(ctypes.get_last_error())
        return int(result)

    @functools.cache
    def _function(name: str) -> Any:
        library, _, function = name.partition(".")
        return ctypes.WinDLL(library, use_last_error=True)[function]

    def _words(count: int) -> Any:
        return (ctypes.c_uint64 * count)()

    _address = ctypes.addressof

    def _security_of(path: Path) -> Any:
        descriptor = _words(8300)  # an access list holds at most 64 KB
        parts, size = _OWNER | _ACCESS_LIST, ctypes.sizeof(descriptor)
        _win32("advapi32.GetFileSecurityW", str(path), parts, descriptor, size, _words(1))
        return descriptor

    def _writers(path: Path) -> set[str]:
        """Its owner, and each account that is allowed to change it or the files that will be made in it."""
        descriptor, owner, entries, entry = _security_of(path), _words(1), _words(1), _words(1)
        _win32("advapi32.GetSecurityDescriptorOwner", descriptor, owner, _words(1))
        _win32("advapi32.GetSecurityDescriptorDacl", descriptor, _words(1), entries, _words(1))
        if not (owner[0] and entries[0]):
            return {_EVERYONE}
        writers = {_account(owner[0])}
        for number in range(ctypes.c_uint16.from_address(entries[0] + 4).value):
            _win32("advapi32.GetAce", entries[0], number, entry)
            kind, rights = ctypes.string_at(entry[0], 1)[0], ctypes.c_uint32.from_address(entry[0] + 4).value
            if kind != _DENIES and rights & _RIGHTS_TO_CHANGE:
                writers.add(_EVERYONE if kind else _account(entry[0] + 8))  # other kinds have other layouts
        return writers

    @functools.cache
    def _this_user() -> str:
        user, token_user = _words(16), 1
        _win32("advapi32.GetTokenInformation", _THIS_PROCESS_TOKEN, token_user, user, ctypes.sizeof(user), _words(1))
        return _account(user[0])

    def _account(address: int) -> str:
        """A security identifier in its usual spelling."""
        revision, count, *authority = ctypes.string_at(address, 8)
        parts = (ctypes.c_uint32 * count).from_address(address + 8)
        return "-".join(map(str, ("S", revision, int.from_bytes(authority), *parts)))
