"""The warm interpreter on the node. It forks for each task."""

import _imp
import _socket
import atexit
import contextlib
import functools
import gc
import importlib
import marshal
import os
import select
import signal
import sys
import time
import types
import zipimport
from typing import TYPE_CHECKING, Any, Dict, NamedTuple, Optional, Tuple

if TYPE_CHECKING:  # at run time all share one scope
    from .client import stamp
    from .library import Library

IDLE_LIMIT, AGE_LIMIT, KILL_DELAY = 120, 600, 0.3
MAX_CACHE_BYTES = 32 << 20
PRELOAD = """__future__ ast atexit base64 collections.abc copy ctypes ctypes.util dataclasses datetime encodings.cp437 enum
fcntl fnmatch glob grp hashlib importlib.abc importlib.util inspect json locale pathlib pkgutil platform pwd random re runpy
selectors shlex shutil socket struct subprocess syslog tempfile textwrap threading traceback uuid zipfile
argparse configparser decimal encodings.idna gettext logging string"""
# Ansible's libraries look for libselinux and for the release file as they are imported.
SYSTEM_FILES = ("/etc/ld.so.cache", "/etc/os-release")


class Task(NamedTuple):
    link: _socket.socket
    compiled: int  # a memory file in which the worker leaves what it had to compile


def receive(link: _socket.socket) -> Any:
    def exactly(size: int) -> bytes:
        data = b""
        while len(data) < size:
            more = link.recv(size - len(data))
            if not more:
                raise EOFError
            data += more
        return data

    return marshal.loads(exactly(int.from_bytes(exactly(4), "big")))


class Server:
    def __init__(self, listener: _socket.socket, runner: int, description: Tuple[bytes, bytes], payload: bytes) -> None:
        os.setsid()
        null = os.open(os.devnull, os.O_RDWR)
        for fd in range(3):
            os.dup2(null, fd)
        os.close(null)
        # A package that comes or goes changes its folder.
        self.stamps = {path: stamp(path) for path in (*sys.path, *SYSTEM_FILES)}
        for name in PRELOAD.split():
            with contextlib.suppress(ImportError):
                importlib.import_module(name)
        self.library = Library(payload)
        files = (getattr(module, "__file__", None) for module in list(sys.modules.values()))
        self.stamps.update((file, stamp(file)) for file in files if file)
        self.listener, self.runner, self.description = listener, runner, description
        self.started = self.used = time.monotonic()
        self.tasks: Dict[int, Task] = {}
        self.kills: Dict[int, float] = {}
        self.cache: Dict[bytes, bytes] = {}
        self.cache_bytes = 0
        self.woken, self.wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self.wake)
        self.resident = {*sys.modules, *self.library.modules} - {"__main__", "builtins", "sys"}
        gc.freeze()

    def serve(self) -> bytes:
        """Return only in a worker, with its payload."""
        while self.listener.fileno() >= 0 or self.tasks:
            watched = {task.link.fileno(): pid for pid, task in self.tasks.items() if pid not in self.kills}
            sources = [fd for fd in (self.listener.fileno(), self.woken, *watched) if fd >= 0]
            readable = select.select(sources, [], [], 0.05 if self.kills else 0.25)[0]
            for fd in watched.keys() & readable:  # the task's own process has gone, as after a cancel
                self.kills[watched[fd]] = time.monotonic() + KILL_DELAY
                signal_group(watched[fd], signal.SIGTERM)
            if self.woken in readable:
                os.read(self.woken, 4096)
            self.reap()
            if self.listener.fileno() in readable:
                payload = self.accept()
                if payload is not None:
                    return payload
            elif self.expired():
                self.listener.close()
        os._exit(0)

    def expired(self) -> bool:
        now = time.monotonic()
        return now - self.used > IDLE_LIMIT or now - self.started > AGE_LIMIT or not os.path.exists(f"/proc/{self.runner}")

    def stale(self) -> bool:
        return any(stamp(path) != before for path, before in self.stamps.items())

    def accept(self) -> Optional[bytes]:
        link = _socket.socket(fileno=self.listener._accept()[0])  # type: ignore[attr-defined]
        link.settimeout(5)
        streams = []
        try:
            environment, payload = self.admit(link)
            rights = link.recvmsg(1, _socket.CMSG_SPACE(12))[1][0][2]
            streams = memoryview(rights).cast("i").tolist()
            task = Task(link, os.memfd_create("compiled"))
            pid = os.fork()
        except (OSError, EOFError, IndexError, ValueError):
            link.close()
        else:
            if pid == 0:
                self.become_worker(task, streams, environment)
                return payload
            self.tasks[pid], self.used = task, time.monotonic()
        for fd in streams:
            os.close(fd)
        return None

    def admit(self, link: _socket.socket) -> Tuple[Dict[bytes, bytes], bytes]:
        """Read nothing from another user. Make way if this interpreter is stale, or its slot is wanted."""
        peer = memoryview(link.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)).cast("I")
        if peer[1] != os.geteuid():
            raise EOFError
        key, state, wants_slot, environment, payload = receive(link)
        ours = key == self.description[0] and self.library.suits(payload)
        if ours and state == self.description[1] and not self.expired() and not self.stale():
            link.sendall(b"y")
            return environment, payload
        if ours or wants_slot:
            self.listener.close()
        link.sendall(b"x" if self.listener.fileno() < 0 else b"n")
        raise EOFError

    def become_worker(self, task: Task, streams: "list[int]", environment: Dict[bytes, bytes]) -> None:
        os.setsid()
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for number, fd in enumerate(streams):
            os.dup2(fd, number)
        for fd in (*streams, self.woken, self.wake, *(other.compiled for other in self.tasks.values())):
            os.close(fd)
        for link in (self.listener, task.link, *(other.link for other in self.tasks.values())):
            link.close()
        for name in os.environb.keys() - environment.keys():
            del os.environb[name]
        os.environb.update(environment)
        importlib.invalidate_caches()
        self.library.offer()
        atexit.register(self.spare_resident_modules)
        worker, memory_file = os.getpid(), os.fstat(task.compiled)

        def cached_compile(source: bytes, filename: str, mode: str, **options: Any) -> types.CodeType:
            code: types.CodeType
            if source in self.cache:
                code = marshal.loads(self.cache[source])
                _imp._fix_co_filename(code, filename)  # type: ignore[attr-defined]
                return code
            code = compile(source, filename, mode, **options)
            self.cache[source] = marshal.dumps(code)
            with contextlib.suppress(OSError):  # a module may fork, or close descriptors
                if os.getpid() == worker and os.path.samestat(os.fstat(task.compiled), memory_file):
                    os.write(task.compiled, marshal.dumps((source, self.cache[source])))
            return code

        zipimport.compile = cached_compile  # type: ignore[attr-defined]
        if hasattr(zipimport, "_get_module_code"):  # it is called twice for each import
            zipimport._get_module_code = functools.lru_cache(1)(zipimport._get_module_code)

    def spare_resident_modules(self) -> None:
        """Python tears down what is in sys.modules as it exits, which would copy every shared page."""
        for name in self.resident:
            sys.modules.pop(name, None)

    def reap(self) -> None:
        for pid, task in list(self.tasks.items()):
            if pid in self.kills:  # unreaped until then, so that its group's id cannot be reused
                if time.monotonic() < self.kills[pid]:
                    continue
                signal_group(pid, signal.SIGKILL)
            ended, status = os.waitpid(pid, os.WNOHANG)
            if not ended:
                continue
            with contextlib.suppress(OSError):
                task.link.sendall(b"%d" % (-os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)))
            task.link.close()
            del self.tasks[pid]
            self.kills.pop(pid, None)
            self.used = time.monotonic()
            self.learn(task.compiled)

    def learn(self, compiled: int) -> None:
        with open(compiled, "rb") as entries, contextlib.suppress(EOFError, ValueError, TypeError):
            entries.seek(0)
            while self.cache_bytes < MAX_CACHE_BYTES:
                source, code = marshal.load(entries)
                self.cache[source] = code
                self.cache_bytes += len(source) + len(code)


def signal_group(pid: int, number: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(pid, number)
