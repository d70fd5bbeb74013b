"""Calls `ssmd shim`, which runs `ssmd exec` without the start of a process each time."""

from __future__ import annotations

import contextlib
import hashlib
import os
import socket
import subprocess
from io import BufferedReader

from ansible import constants
from ansible.errors import AnsibleConnectionFailure

GREETING, GREETING_TIMEOUT = b"1", 2
# Linux refuses a longer argument. A call must not succeed only when there is a shim.
MAX_ARGUMENT = 128 << 10


def private_path(*subject: object) -> str:
    """The folder is private to this run of Ansible, and its removal ends the shim."""
    return os.path.join(constants.DEFAULT_LOCAL_TMP, hashlib.sha256(ascii(subject).encode()).hexdigest()[:16])


def claim(*subject: object) -> bool:
    """Return true only for the first caller in a run."""
    try:
        os.mkdir(private_path(*subject))
    except OSError:
        return False
    return True


def detach(argv: list[str], environment: dict[str, str]) -> None:
    null = subprocess.DEVNULL
    with contextlib.suppress(OSError, ValueError):  # the task's own call meets the same failure
        subprocess.Popen(argv, stdin=null, stdout=null, stderr=null, env=environment, start_new_session=True)


def start(executable: str, environment: dict[str, str]) -> None:
    path = private_path(executable, environment)
    if not os.path.exists(path):
        detach([executable, "shim", path], environment)


def call(executable: str, environment: dict[str, str], args: list[str], stdin: bytes) -> list[bytes] | None:
    """Return the verdict, stdout and stderr, or None if no shim was there and nothing has run."""
    words = [os.fsencode(arg) for arg in args]
    if any(len(word) >= MAX_ARGUMENT or b"\0" in word for word in words):
        return None
    path = private_path(executable, environment)
    with socket.socket(socket.AF_UNIX) as link, link.makefile("rb") as answer:
        try:
            link.settimeout(GREETING_TIMEOUT)
            link.connect(path)
            if link.recv(1) != GREETING:
                return None
        except FileNotFoundError:
            start(executable, environment)
            return None
        except OSError:
            return None
        link.settimeout(None)
        try:
            link.sendall(b"".join([number(len(words) + 1), *(number(len(item)) + item for item in (stdin, *words))]))
            return [read(answer, read_number(answer)) for _ in range(read_number(answer))]
        except (ConnectionError, EOFError) as error:
            raise AnsibleConnectionFailure(f"{executable} ended before it gave a result; the command may have run") from error


def number(value: int) -> bytes:
    return value.to_bytes(8, "big")


def read_number(source: BufferedReader) -> int:
    return int.from_bytes(read(source, 8), "big")


def read(source: BufferedReader, size: int) -> bytes:
    data = source.read(size)
    if len(data) < size:
        raise EOFError
    return data
