"""Runs the ssmd program and reads its verdict."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

from ansible.errors import AnsibleConnectionFailure, AnsibleError
from ansible.utils.display import Display

from . import run_folder, shim

display = Display()

F_SETPIPE_SZ = 1031
# These fail a task. Any other reason makes the host unreachable.
TASK_FAILURES = {
    *("INVALID_ARGUMENT", "COMMAND_TOO_LARGE", "UNSUPPORTED", "SPAWN_FAILED", "LOCAL_FILE"),
    *("FILE_ERROR", "FILE_NOT_FOUND", "FILE_CHANGED", "CHECKSUM_MISMATCH", "S3_FAILED"),
}
PASSING = {
    "TARGET_NOT_CONNECTED",
    "SESSION_LOST",
    "WEBSOCKET_FAILED",
    "AWS_UNREACHABLE",
    "DAEMON_UNREACHABLE",
    "SHUTTING_DOWN",
}


class Outcome:
    """status is the command's own, and means nothing if there is an error."""

    def __init__(self, status: int, stdout: bytes, stderr: bytes) -> None:
        self.status, self.stdout, self.stderr = status, stdout, stderr
        self.error: dict[str, Any] = {}

    def worth_retrying(self) -> bool:
        return self.error.get("reason") in PASSING and not self.error["may_have_started"]

    def check(self) -> None:
        if not self.error:
            return
        text = self.stderr.decode(errors="replace")
        message = text[text.find("ssmd: ") :].strip() if "ssmd: " in text else f"ssmd: {self.error['cause']}"
        raise (AnsibleError if self.error["reason"] in TASK_FAILURES else AnsibleConnectionFailure)(message)


class Dialogue(Protocol):
    def wants_stdin(self) -> bool: ...

    def converse(self, process: subprocess.Popen[bytes]) -> tuple[bytes, bytes]: ...


class Program:
    def __init__(self, executable: str, environment: dict[str, str], target: str) -> None:
        self.executable, self.environment, self.target = executable, environment, target

    def execute(
        self, flags: list[str], command: str, stdin: bytes | None, dialogue: Dialogue | None, hints: Sequence[str] = ()
    ) -> Outcome:
        """The hints are flags that only the shim takes."""
        if dialogue and not dialogue.wants_stdin():
            dialogue = None
        if not stdin and not dialogue:
            flags = [*flags, "-n"]
        args = [*flags, "--", self.target, command]
        display.vvv(f"EXEC {shlex.join([self.executable, 'exec', *args])}", host=self.target)
        if not dialogue and "-t" not in flags:
            answer = shim.call(self.executable, self.environment, [*hints, *args], stdin or b"")
            if answer:
                return judge(Outcome(0, *answer[1:]), answer[0])
        else:
            self.await_earlier(flags)
        reader, writer = os.pipe()
        with open(reader, "rb") as verdict:
            try:
                outcome = self.spawn(["exec", f"--result-fd={writer}", *args], stdin, dialogue, [writer])
            finally:
                os.close(writer)
            return judge(outcome, verdict.read())

    def await_earlier(self, flags: list[str]) -> None:
        """What goes past the shim must still follow all that the shim has sent."""
        shim.call(self.executable, self.environment, ["--await-earlier", *flags, "--", self.target, ":"], b"")

    def open_ahead(self, flags: list[str], other_targets: list[str]) -> None:
        """Start the daemon, the shim and the sessions, once in a run, and wait for none of them."""
        targets = [self.target, *other_targets]
        if run_folder.claim(self.executable, self.environment, [*without_label(flags), *targets]):
            shim.start(self.executable, self.environment)
            shim.detach([self.executable, "warm", "--dense", *flags, "--", *targets], self.environment)

    def home_note(self, flags: list[str]) -> Path:
        """Return where this run keeps the session user's home."""
        return run_folder.path_for("home", self.executable, self.environment, without_label(flags), self.target)

    def transfer(self, verb: str, flags: list[str], source: str, destination: str) -> Outcome:
        args = ["--json", *flags, "--", self.target, source, destination]
        display.vvv(f"EXEC {shlex.join([self.executable, verb, *args])}", host=self.target)
        answer = shim.call(self.executable, self.environment, [f"--{verb}", *args], b"")
        if answer:
            return judge(Outcome(0, *answer[1:]), answer[0])
        outcome = self.spawn([verb, *args], None, None, [])
        return judge(outcome, outcome.stdout)

    def run(self, args: list[str]) -> Outcome:
        display.vvv(f"EXEC {shlex.join([self.executable, *args])}", host=self.target)
        return self.spawn(args, None, None, [])

    def spawn(self, args: list[str], stdin: bytes | None, dialogue: Dialogue | None, fds: list[int]) -> Outcome:
        argv = [self.executable, *args]
        pipe = subprocess.PIPE
        try:
            process = subprocess.Popen(
                argv, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0, env=self.environment, pass_fds=fds
            )
        except FileNotFoundError as error:
            raise AnsibleError(
                f"{self.executable} is not installed; put it on PATH, or set ansible_ssmd_executable"
            ) from error
        except (OSError, ValueError) as error:
            raise AnsibleError(f"{self.executable} cannot be run with this command: {error}") from error
        with process:
            try:
                early_stdout, early_stderr = dialogue.converse(process) if dialogue else (b"", b"")
                stdout, stderr = process.communicate(prefill(process, stdin))
            finally:
                process.kill()  # after a task's timeout, the remote command goes with it
        outcome = Outcome(process.returncode, early_stdout + stdout, early_stderr + stderr)
        if process.returncode:
            outcome.error = {"reason": "INVALID_ARGUMENT", "cause": f"it ended with status {process.returncode}"}
        return outcome


def without_label(flags: list[str]) -> list[str]:
    return [flag for flag in flags if not flag.startswith("--label=")]


def prefill(process: subprocess.Popen[bytes], stdin: bytes | None) -> bytes | None:
    """Write at once what a large pipe takes, and return the rest. ssmd finds repeats best in an input that comes whole."""
    if stdin and process.stdin and sys.platform == "linux":
        with contextlib.suppress(OSError):
            room = fcntl.fcntl(process.stdin, F_SETPIPE_SZ, 1 << 20)
            return stdin[os.write(process.stdin.fileno(), stdin[:room]) :]
    return stdin


def judge(outcome: Outcome, verdict: bytes) -> Outcome:
    """Tell a command's own status, even 255, from a failure of ssmd's."""
    if verdict:
        result = json.loads(verdict)
        outcome.status, outcome.error = result.get("status", 0), result.get("error", {})
    return outcome
