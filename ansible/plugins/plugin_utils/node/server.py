"""The warm interpreter on the node. It gives each task to a fork of itself."""

import _socket
import contextlib
import gc
import importlib
import marshal
import mmap
import os
import select
import signal
import sys
import time
from typing import TYPE_CHECKING, Dict, List, NamedTuple, Optional, Tuple

if TYPE_CHECKING:  # at run time all share one scope
    from .client import framed, same_user, send_streams, stamp
    from .library import Library
    from .worker import MAX_NEW_CODE_BYTES, CodeCache, await_task, copy_shared_pages, receive, receive_streams

IDLE_LIMIT, AGE_LIMIT, KILL_DELAY = 120, 600, 0.3
# After a task, the next worker is forked ahead: once the result is on its way, and for a short while, as it takes memory.
SPARE_FROM, SPARE_UNTIL = 0.008, 5
PRELOAD = """__future__ ast atexit base64 collections.abc copy ctypes ctypes.util dataclasses datetime encodings.cp437 enum
fcntl fnmatch glob grp hashlib importlib.abc importlib.util inspect json locale pathlib pkgutil platform pwd random re runpy
selectors shlex shutil socket struct subprocess syslog tempfile textwrap threading traceback uuid zipfile
argparse configparser decimal encodings.idna gettext logging string"""
# What Ansible's libraries, the C library and OpenSSL read only once.
SYSTEM_FILES = """/etc/ld.so.cache /etc/os-release /usr/lib/locale /usr/lib/locale/locale-archive
/etc/ssl/openssl.cnf /etc/pki/tls/openssl.cnf /etc/crypto-policies/back-ends/opensslcnf.config"""


class Worker(NamedTuple):
    pid: int
    link: _socket.socket  # to the worker while it is spare, and then to its task's own process
    compiled: mmap.mmap


class Request(NamedTuple):
    link: _socket.socket
    streams: List[int]
    task: bytes


class Server:
    def __init__(self, listener: _socket.socket, runner: int, description: Tuple[bytes, bytes], payload: bytes) -> None:
        os.setsid()
        null = os.open(os.devnull, os.O_RDWR)
        for fd in range(3):
            os.dup2(null, fd)
        os.close(null)
        for fd in map(int, os.listdir("/proc/self/fd")):  # such as a lock that the first task's wrapper holds
            with contextlib.suppress(OSError):
                if fd > 2 and os.get_inheritable(fd):
                    os.close(fd)
        # A package that comes or goes changes its folder.
        self.stamps = {
            path: stamp(path) for path in (*sys.path, *SYSTEM_FILES.split(), os.environ.get("OPENSSL_CONF", ""))
        }
        for name in PRELOAD.split():
            with contextlib.suppress(ImportError):
                importlib.import_module(name)
        self.library, self.cache = Library(payload), CodeCache()
        files = (getattr(module, "__file__", None) for module in list(sys.modules.values()))
        self.stamps.update((file, stamp(file)) for file in files if file)
        self.listener, self.runner, self.description = listener, runner, description
        self.started = self.used = time.monotonic()
        self.busy: Dict[int, Worker] = {}
        self.kills: Dict[int, float] = {}
        self.spare: Optional[Worker] = None
        self.spare_due = False
        self.woken, self.wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self.wake)
        gc.freeze()

    def serve(self) -> bytes:
        """Return only in a worker, with its payload."""
        while self.listener.fileno() >= 0 or self.busy:
            readable, request = self.wait(), None
            if self.spare and (self.spare.link.fileno() in readable or time.monotonic() - self.used > SPARE_UNTIL):
                self.dismiss(self.spare)
            self.reap()
            if self.listener.fileno() in readable:
                request = self.accept()
            elif self.expired():
                self.listener.close()
            if request or (self.spare_due and not readable):
                self.spare_due = False
                payload = None if self.spare else self.fork(request)
                if payload is not None:
                    return payload
            if request:
                self.assign(request)
        if self.spare:
            self.dismiss(self.spare)
        os._exit(0)

    def wait(self) -> List[int]:
        watched = {worker.link.fileno(): pid for pid, worker in self.busy.items() if pid not in self.kills}
        sources = (self.listener.fileno(), self.woken, self.spare.link.fileno() if self.spare else -1, *watched)
        timeout = SPARE_FROM if self.spare_due else 0.05 if self.kills else 0.25
        readable = select.select([fd for fd in sources if fd >= 0], [], [], timeout)[0]
        for fd in watched.keys() & readable:  # the task's own process has gone, as after a cancel
            self.kills[watched[fd]] = time.monotonic() + KILL_DELAY
            signal_group(watched[fd], signal.SIGTERM)
        if self.woken in readable:
            os.read(self.woken, 4096)
        return readable

    def expired(self) -> bool:
        now = time.monotonic()
        return (
            now - self.used > IDLE_LIMIT or now - self.started > AGE_LIMIT or not os.path.exists(f"/proc/{self.runner}")
        )

    def stale(self) -> bool:
        return any(stamp(path) != before for path, before in self.stamps.items())

    def accept(self) -> Optional[Request]:
        link = _socket.socket(fileno=self.listener._accept()[0])  # type: ignore[attr-defined]
        link.settimeout(5)
        with contextlib.suppress(OSError, EOFError, ValueError):
            task = self.admit(link)
            if task:
                return Request(link, receive_streams(link), task)
        link.close()
        return None

    def admit(self, link: _socket.socket) -> Optional[bytes]:
        """Read nothing from another user. Make way if this interpreter is stale, or its slot is wanted."""
        if not same_user(link):
            return None
        key, state, wants_slot, environment, payload = receive(link)
        ours = key == self.description[0] and self.library.suits(payload)
        if ours and state == self.description[1] and not self.expired() and not self.stale():
            link.sendall(b"y")
            return marshal.dumps((environment, payload))
        if ours or wants_slot:
            self.listener.close()
        link.sendall(b"x" if self.listener.fileno() < 0 else b"n")
        return None

    def fork(self, request: Optional[Request]) -> Optional[bytes]:
        """Make a spare worker if the system allows. In that worker, return the payload that it gets."""
        try:
            ours, theirs = _socket.socketpair()
            compiled = mmap.mmap(-1, MAX_NEW_CODE_BYTES)
            pid = os.fork()
        except OSError:
            return None
        if pid:
            theirs.close()
            self.spare = Worker(pid, ours, compiled)
            if not request:  # the fork has made this process's pages fault too
                copy_shared_pages()
            return None
        os.setsid()
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for fd in (self.woken, self.wake, *(request.streams if request else ())):
            os.close(fd)
        self.listener.close()
        ours.close()
        for other in self.busy.values():
            other.link.close()
            other.compiled.close()
        if request:
            request.link.close()
        else:
            copy_shared_pages()
        self.cache.install(compiled)
        return await_task(theirs, self.library)

    def assign(self, request: Request) -> None:
        spare, self.used = self.spare, time.monotonic()
        try:
            request.link.sendall((spare.pid if spare else 0).to_bytes(4, "big"))
            if not spare:
                raise OSError
            send_streams(spare.link, request.streams)
            spare.link.sendall(framed(request.task))
        except OSError:  # no worker has the whole payload, so the task's own process may run it
            if spare:
                self.dismiss(spare)
            answer(request.link, b"-")
        else:
            spare.link.close()
            self.busy[spare.pid], self.spare = spare._replace(link=request.link), None
        for fd in request.streams:
            os.close(fd)

    def dismiss(self, spare: Worker) -> None:
        os.kill(spare.pid, signal.SIGKILL)
        os.waitpid(spare.pid, 0)
        spare.link.close()
        spare.compiled.close()
        self.spare = None

    def reap(self) -> None:
        for pid, worker in list(self.busy.items()):
            if pid in self.kills:  # unreaped until then, so that its group's id cannot be reused
                if time.monotonic() < self.kills[pid]:
                    continue
                signal_group(pid, signal.SIGKILL)
            ended, status = os.waitpid(pid, os.WNOHANG)
            if not ended:
                continue
            answer(worker.link, b"%d" % (-os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)))
            del self.busy[pid]
            self.kills.pop(pid, None)
            self.used, self.spare_due = time.monotonic(), True
            self.cache.learn(worker.compiled)


def answer(link: _socket.socket, text: bytes) -> None:
    with contextlib.suppress(OSError):
        link.sendall(text)
    link.close()


def signal_group(pid: int, number: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(pid, number)
