"""Wraps a pipelined module so that the node runs it in a warm interpreter.

The task's own command still runs, sudo and all, and starts a Python. That
Python only describes itself to a warm one, and hands over its streams if the
two are alike. Otherwise it runs the module itself.
"""

from __future__ import annotations

import functools
import re
from pathlib import Path

# Python 2 must be able to read this, and to run the module as it is.
BOOTSTRAP = """\
def _ssmd(client, server, payload):
    import sys
    del globals()["_ssmd"]
    if sys.version_info >= (3, 8) and sys.platform == "linux":
        path, sys.path = sys.path, [folder for folder in sys.path if folder]  # nothing is imported from the current one
        scope = {"__name__": "ssmd"}
        exec(client, scope)
        payload = scope["hand_over"](payload, server)
        sys.path = path
    return compile(payload, "<stdin>", "exec")
try:
    exec(_ssmd(%a, %a, %a))
except Exception:
    import sys
    kind, error, trace = sys.exc_info()
    error.__traceback__ = trace.tb_next
    sys.excepthook(kind, error, trace.tb_next)
    sys.exit(1)
"""


@functools.cache
def node_source(*names: str) -> str:
    return "".join((Path(__file__).parent / "node" / name).read_text() for name in names)


def is_module(stdin: bytes) -> bool:
    return stdin.startswith(b"#!") and b"\n_ANSIBALLZ_WRAPPER = True" in stdin[:1000]


def bare_python(command: str) -> str | None:
    """Return a line that does nothing until its stdin comes, and so may be started ahead. Only ssh needs the sleep."""
    bare = re.fullmatch(r"(/bin/sh -c '([\w./+-]*/)?(platform-)?python[0-9.]*) && sleep 0'", command)
    return bare[1] + "'" if bare else None


def wrap(stdin: bytes) -> bytes:
    return (BOOTSTRAP % (node_source("client.py"), node_source("library.py", "worker.py", "server.py"), stdin)).encode()
