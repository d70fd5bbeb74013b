"""Saves the round trips that Ansible spends on a task's temporary folder.

Ansible only ever fails a task on how its mkdir, its upload and its chmod end. So they are answered
at once, and leave with the next command, which runs only if they have succeeded.
Any line that is not exactly one of Ansible's own runs as usual.

The steps are the first line of that command's stdin, so no log and no process list shows a file's content.
"""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Callable

from ansible import constants
from ansible.errors import AnsibleConnectionFailure, AnsibleError

from .program import Outcome

PATH = r"/[A-Za-z0-9_./@+-]*"
MKDIR = (
    rf'\( umask (?P<umask>[0-7]+) && mkdir -p "` echo (?P<parent>{PATH}) `"&& mkdir "` echo (?P<path>{PATH}) `"'
    r' && echo (?P<name>[A-Za-z0-9_.-]+)="` echo (?P=path) `" \)'
)
CHMOD = rf"(?P<line>chmod u\+(?:rw)?x (?P<paths>{PATH}(?: {PATH})*))"
REMOVE = rf"rm -f -r (?P<path>{PATH}) > /dev/null 2>&1"
FAILED = f"ssmd-step-failed-{os.urandom(8).hex()}"  # no command prints this by itself
RUN_STEPS = 'IFS= read -r _ssmd_steps && eval "$_ssmd_steps"'
# A shell reads its line a byte at a time. For more, a put is as fast.
MAX_STEPS_SIZE = 32 << 10


def match(pattern: str, command: str) -> re.Match[str] | None:
    return re.fullmatch(rf"/bin/sh -c '{pattern} && sleep 0'", command)


def printf_format(content: bytes) -> str:
    """Return a format that prints content, and can stand in single quotes on one line."""
    return re.sub(rb"\A-|[^ -~]|['%\\]", lambda byte: b"\\%03o" % ord(byte[0]), content).decode()


class Step:
    def __init__(self, line: str, folder: str) -> None:
        self.line, self.folder = line, folder
        self.may_have_run = False

    def text(self) -> str:
        return self.line

    def guard(self, number: int) -> str:
        run = f"_ssmd_said=$(exec 2>&1 >/dev/null </dev/null; {self.text()})"
        return f"{run} || {{ printf '%s\\n' \"$_ssmd_said\" {FAILED}-{number} >&2; exit 1; }}; "

    def failure(self, cause: str) -> AnsibleError:
        """Return what Ansible would have raised."""
        raise NotImplementedError


class Mkdir(Step):
    def text(self) -> str:
        is_ours = f"[ ! -L {self.folder} ] && [ -O {self.folder} ]"
        return f"{is_ours} || {{ {self.line}; }}" if self.may_have_run else self.line

    def failure(self, cause: str) -> AnsibleError:
        hint = "Set ansible_remote_tmp to a folder that can be written"
        return AnsibleConnectionFailure(f"Failed to create temporary directory: {cause}. {hint}")


class Upload(Step):
    def failure(self, cause: str) -> AnsibleError:
        return AnsibleError(f"Failed to transfer a file to {self.folder}: {cause}")


class Chmod(Step):
    def failure(self, cause: str) -> AnsibleError:
        return AnsibleError(f"Failed to set execute bit on remote files: {cause}")


class TemporaryFolders:
    def __init__(self) -> None:
        self.paths: set[str] = set()
        self.steps: list[Step] = []

    def postpone(self, command: str) -> bytes | None:
        """Return what a step will print, or None if the command has to run now."""
        made = match(MKDIR, command)
        if made:
            self.paths.add(made["path"])
            line = f"umask {made['umask']} && mkdir -p {made['parent']} && mkdir {made['path']}"
            self.steps.append(Mkdir(line, made["path"]))
            return f"{made['name']}={made['path']}\n".encode()
        changed = match(CHMOD, command)
        if changed:
            for folder in self.paths:
                if all(f"{path}/".startswith(f"{folder}/") for path in changed["paths"].split()):
                    self.steps.append(Chmod(changed["line"], folder))
                    return b""
        return None

    def postpone_upload(self, source: str, path: str) -> bool:
        """Take a small file that is bound for one of the folders."""
        if constants.DEFAULT_KEEP_REMOTE_FILES:  # then a file matters even if no command follows
            return False
        folder = os.path.dirname(path)
        if folder not in self.paths or not re.fullmatch(PATH, path):
            return False
        try:
            info = os.stat(source)
            if not stat.S_ISREG(info.st_mode):
                return False
            with open(source, "rb") as file:
                content = printf_format(file.read(MAX_STEPS_SIZE))
        except OSError:  # a put says why
            return False
        # The folder may belong to the user to become by now, so no link in it is followed.
        write = f"rm -f {path} && set -C && umask 77 && printf '{content}' >{path}"
        line = f"{write} && chmod {info.st_mode & 0o777:o} {path}"
        if len(self.first_line()) + len(line) > MAX_STEPS_SIZE:
            return False
        self.steps.append(Upload(line, folder))
        return True

    def removed_by(self, command: str) -> str | None:
        removal = match(REMOVE, command)
        folder = removal["path"].rstrip("/") if removal else None
        return folder if folder in self.paths else None

    def give_up(self, folder: str) -> bool:
        """Drop a folder's steps, and return whether it may exist."""
        unmade = any(isinstance(step, Mkdir) and step.folder == folder and not step.may_have_run for step in self.steps)
        self.steps = [step for step in self.steps if step.folder != folder]
        self.paths.remove(folder)
        return not unmade

    def first_line(self) -> bytes:
        return "".join(step.guard(number) for number, step in enumerate(self.steps)).encode() + b":\n"

    def ahead_of(self, command: str, stdin: bytes | None) -> tuple[str, bytes | None]:
        """Return a line and a stdin that run the steps, and then the command."""
        if not self.steps:
            return command, stdin
        return f"{RUN_STEPS} || exit; {command}", self.first_line() + (stdin or b"")

    def beside(self, command: str, stdin: bytes | None) -> tuple[str, bytes]:
        """The same for a command that does nothing until its stdin comes. Its line is always the same."""
        return f"{{ {RUN_STEPS} && exec cat; }} | {command}", self.first_line() + (stdin or b"")

    def send(self, attempt: Callable[[], Outcome]) -> Outcome:
        """Make a call that carries the steps. Each stays until it has succeeded, as Ansible goes on after some errors."""
        try:
            outcome = attempt()
        except BaseException:  # such as the task's timeout
            self.doubt()
            raise
        if not outcome.error:
            self.settle(outcome)
        elif outcome.error.get("may_have_started"):
            self.doubt()
        return outcome

    def doubt(self) -> None:
        for step in self.steps:
            step.may_have_run = True

    def settle(self, outcome: Outcome) -> None:
        if not self.steps:
            return
        failed = re.match(rf"(?s)(.*)\n{FAILED}-(\d+)\n", outcome.stderr.decode(errors="replace"))
        self.steps = self.steps[int(failed[2]) :] if failed else []
        if failed:
            raise self.steps[0].failure(failed[1])
