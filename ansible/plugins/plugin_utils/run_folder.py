"""What the forks of one run of Ansible share, in that run's private temporary folder."""

from __future__ import annotations

import contextlib
import hashlib
import os
from pathlib import Path

from ansible import constants


def path_for(*subject: object) -> Path:
    return Path(constants.DEFAULT_LOCAL_TMP, hashlib.sha256(ascii(subject).encode()).hexdigest()[:16])


def claim(*subject: object) -> bool:
    """Return true only for the first caller in a run."""
    try:
        path_for(*subject).mkdir()
    except OSError:
        return False
    return True


def keep(path: Path, data: bytes) -> None:
    """Other forks find all of it, or nothing."""
    draft = path.with_suffix(f".{os.getpid()}")
    with contextlib.suppress(OSError):
        draft.write_bytes(data)
        draft.replace(path)
