"""The connection plugin. It drives the ssmd program as Ansible's ssh plugin drives ssh."""

from __future__ import annotations

DOCUMENTATION = r"""
name: ssmd
short_description: Run tasks over pooled AWS Session Manager sessions
description:
  - A replacement for C(amazon.aws.aws_ssm) that reads the same variables. It keeps one session for each node across
    tasks and playbook runs, and needs no S3 bucket and no session-manager-plugin.
  - Tasks run as the session's user, usually C(ssm-user), whatever C(ansible_user) says. Use C(become) for another.
author: The ssmd authors
requirements:
  - The C(ssmd) program on the controller.
options:
  instance_id:
    description: The managed node's id, or C(name:) and its Name tag. If unset, I(host) is used.
    vars:
      - name: ansible_aws_ssm_instance_id
  host:
    description: The node, if I(instance_id) is unset.
    default: inventory_hostname
    vars:
      - name: inventory_hostname
      - name: ansible_host
  region:
    description: The node's region.
    default: us-east-1
    vars:
      - name: ansible_aws_ssm_region
    env:
      - name: AWS_REGION
      - name: AWS_DEFAULT_REGION
  profile:
    description: The AWS profile. As a variable, it beats keys in the environment.
    vars:
      - name: ansible_aws_ssm_profile
    env:
      - name: AWS_PROFILE
      - name: AWS_DEFAULT_PROFILE
  access_key:
    description: The access key id. As a variable, it beats a profile in the environment.
    vars:
      - name: ansible_aws_ssm_access_key_id
    env:
      - name: AWS_ACCESS_KEY_ID
      - name: AWS_ACCESS_KEY
  secret_key:
    description: The secret access key.
    vars:
      - name: ansible_aws_ssm_secret_access_key
    env:
      - name: AWS_SECRET_ACCESS_KEY
      - name: AWS_SECRET_KEY
  session_token:
    description: The session token of temporary keys.
    vars:
      - name: ansible_aws_ssm_session_token
    env:
      - name: AWS_SESSION_TOKEN
  role_arn:
    description: A role to assume for this host. It is renewed as it expires.
    vars:
      - name: ansible_aws_ssm_role_arn
      - name: ansible_ssmd_role_arn
  endpoint_url:
    description: The URL of the SSM API, in place of the region's.
    vars:
      - name: ansible_aws_ssm_endpoint_url
  ssm_document:
    description: The session document, in place of the account's default shell.
    vars:
      - name: ansible_aws_ssm_document
  ssm_timeout:
    description: Seconds to wait for a ready session. It does not limit the task.
    type: integer
    default: 60
    vars:
      - name: ansible_aws_ssm_timeout
  reconnection_retries:
    description: How often to try an unreachable node again. A command that may have started is never repeated.
    type: integer
    default: 3
    vars:
      - name: ansible_aws_ssm_retries
  bucket_name:
    description: An S3 bucket for files of 32 MiB and more. Without it they go through the session too.
    vars:
      - name: ansible_aws_ssm_bucket_name
  bucket_endpoint_url:
    description: The URL of S3, in place of the bucket's region's.
    vars:
      - name: ansible_aws_ssm_bucket_endpoint_url
  bucket_sse_mode:
    description: Server-side encryption for objects in the bucket.
    choices: [AES256, "aws:kms"]
    vars:
      - name: ansible_aws_ssm_bucket_sse_mode
  bucket_sse_kms_key_id:
    description: The KMS key, if I(bucket_sse_mode) is C(aws:kms).
    vars:
      - name: ansible_aws_ssm_bucket_sse_kms_key_id
  s3_addressing_style:
    description: Whether the bucket's name goes in the URL's path or its host.
    choices: [path, virtual, auto]
    default: auto
    vars:
      - name: ansible_aws_ssm_s3_addressing_style
  plugin:
    description: Accepted and not used, as session-manager-plugin is not needed.
    vars:
      - name: ansible_aws_ssm_plugin
    env:
      - name: AWS_SESSION_MANAGER_PLUGIN
  executable:
    description: The ssmd program.
    default: ssmd
    vars:
      - name: ansible_ssmd_executable
    env:
      - name: ANSIBLE_SSMD_EXECUTABLE
  addr:
    description:
      - A shared daemon, as C(unix:///path) or C(host:port).
      - It uses its own credentials. The controller's AWS variables then do not apply, and keys as variables are an error.
    vars:
      - name: ansible_ssmd_addr
    env:
      - name: SSMD_ADDR
  warm_modules:
    description: Run pipelined modules in a fork of a Python that stays warm on the node, and start the next one's ahead.
    type: boolean
    default: true
    vars:
      - name: ansible_ssmd_warm_modules
    env:
      - name: ANSIBLE_SSMD_WARM_MODULES
  pipelining:
    description: Pass modules through stdin, not as files. It works with sudo's C(requiretty).
    type: boolean
    default: true
    vars:
      - name: ansible_pipelining
    env:
      - name: ANSIBLE_PIPELINING
    ini:
      - section: defaults
        key: pipelining
      - section: connection
        key: pipelining
"""

EXAMPLES = r"""
- name: Reach EC2 instances by their ids
  hosts: all
  vars:
    ansible_connection: ssmd.ssm.ssmd
    ansible_aws_ssm_region: eu-west-1
  tasks:
    - ansible.builtin.ping:
"""

import contextlib
import gc
import importlib.machinery
import importlib.util
import os
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ansible.errors import AnsibleError, AnsibleFileNotFound
from ansible.parsing.dataloader import DataLoader
from ansible.plugins.connection import ConnectionBase
from ansible.template import Templar
from ansible.utils.display import Display

if TYPE_CHECKING:
    from ..plugin_utils import run_folder, warm
    from ..plugin_utils.escalation import Escalation
    from ..plugin_utils.program import Outcome, Program
    from ..plugin_utils.settings import KEYS, Settings, label_of
    from ..plugin_utils.temporary import TemporaryFolders
else:
    # Ansible loads this plugin anew in each task's fork, and compiles whatever is imported
    # from a collection every time. Under another name, Python caches the bytecode.
    utils = importlib.machinery.ModuleSpec("ssmd_plugin_utils", None, is_package=True)
    utils.submodule_search_locations.append(os.path.join(os.path.dirname(os.path.dirname(__file__)), "plugin_utils"))
    sys.modules.setdefault(utils.name, importlib.util.module_from_spec(utils))
    from ssmd_plugin_utils import run_folder, warm
    from ssmd_plugin_utils.escalation import Escalation
    from ssmd_plugin_utils.program import Outcome, Program
    from ssmd_plugin_utils.settings import KEYS, Settings, label_of
    from ssmd_plugin_utils.temporary import TemporaryFolders

display = Display()

HOME_QUERY = "/bin/sh -c 'echo ~ && sleep 0'"
# A task's fork parses some 60 files for each new module. At Python's default, it collects garbage for a fifth of that time.
OBJECTS_PER_COLLECTION = 100_000


class Connection(ConnectionBase):  # type: ignore[misc]
    transport = "ssmd.ssm.ssmd"
    has_pipelining = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._variables: dict[str, Any] = {}
        self._label = ""
        self._has_secrets = False
        self._folders = TemporaryFolders()
        self._windows = bool(getattr(self._shell, "_IS_WINDOWS", False))
        if self._windows:
            self.has_native_async = True
            self.always_pipeline_modules = True
            self.allow_executable = False

    @property
    def module_implementation_preferences(self) -> tuple[str, ...]:
        """Ansible reads this just before it builds a module, which takes about as long as a session's start."""
        if self._variables:
            gc.set_threshold(OBJECTS_PER_COLLECTION)
            settings = self._settings()
            self._program(settings).open_ahead(settings.route_flags(), [])
        return (".ps1", ".exe", "") if self._windows else ("",)

    def set_options(self, task_keys: Any = None, var_options: Any = None, direct: Any = None) -> None:
        super().set_options(task_keys=task_keys, var_options=var_options, direct=direct)
        self._variables = var_options or {}
        task = task_keys or {}
        self._label = label_of(task)
        # A warm interpreter outlives the task, with its environment and whatever it has read.
        self._has_secrets = bool(task.get("no_log")) or any(task.get("environment") or [])

    def get_option(self, option: str, hostvars: Any = None) -> Any:
        # Told of a user, Ansible would use that user's home, and skip a become to that user.
        return None if option == "remote_user" else super().get_option(option, hostvars=hostvars)

    def _connect(self) -> Connection:
        self._connected = True
        return self

    def close(self) -> None:
        """Leave the session in the pool for the next task."""
        self._connected = False

    def reset(self) -> None:
        # For meta: reset_connection, ansible-core 2.14 hands over variables that are not yet templated.
        templar = Templar(loader=DataLoader(), variables=self._variables)

        def option(name: str) -> Any:
            value = self.get_option(name)
            return templar.template(value) if name not in KEYS and "{{" in str(value) else value

        settings = Settings(option, set(self._variables))
        program = self._program(settings)
        program.home_note(settings.route_flags()).unlink(missing_ok=True)
        program.run(["close", *settings.identity_flags(), "--", settings.target]).check()

    def _settings(self) -> Settings:
        return Settings(self.get_option, set(self._variables), self._label)

    def remote_shell(self) -> tuple[list[str], dict[str, str]]:
        """Return a command that takes ssh's arguments and reaches this node whatever host they name, and its environment."""
        settings = self._settings()
        self._program(settings).await_earlier(settings.route_flags())
        argv = [settings.option("executable"), "ssh", *settings.route_flags(), "-o", f'HostName="{settings.target}"']
        return argv, settings.environment()

    def _program(self, settings: Settings) -> Program:
        return Program(settings.option("executable"), settings.environment(), settings.target)

    def _retrying(self, attempt: Callable[[], Outcome]) -> Outcome:
        for failures in range(self.get_option("reconnection_retries")):
            outcome = attempt()
            if not outcome.worth_retrying():
                return outcome
            time.sleep(min(2**failures - 1, 30))
        return attempt()

    def _with_steps(self, attempt: Callable[[], Outcome]) -> Outcome:
        return self._folders.send(lambda: self._retrying(attempt))

    def exec_command(self, cmd: str, in_data: bytes | None = None, sudoable: bool = True) -> tuple[int, bytes, bytes]:
        super().exec_command(cmd, in_data=in_data, sudoable=sudoable)
        settings = self._settings()
        program = self._program(settings)
        if cmd == HOME_QUERY and not in_data:
            return self._home(program, settings.route_flags())
        if not sudoable and not in_data:
            output = self._folders.postpone(cmd)
            if output is not None:
                return 0, output, b""
            folder = self._folders.removed_by(cmd)
            if folder:
                may_exist = self._folders.give_up(folder)
                return self._remove_folder(program, settings.route_flags(), cmd) if may_exist else (0, b"", b"")
        escalation = None
        if self.become and sudoable and not self._windows:
            escalation = Escalation.of(self.become, cmd, self.get_option("ssm_timeout"))
        if escalation and escalation.wants_stdin():
            self._catch_up(program, settings.route_flags())
        may_be_warm = self.get_option("warm_modules") and not self._has_secrets

        def run(terminal_flags: list[str]) -> Outcome:
            # Without stdin, Ansible's ssh gives a command a terminal, whose output ends with the command.
            flags = [*settings.route_flags(), *terminal_flags, "--dense" if in_data else "--end-at-exit"]
            line = escalation.guard(cmd) if escalation and not terminal_flags else cmd or " "
            stdin, bare = in_data, None
            if stdin and may_be_warm and not terminal_flags and warm.is_module(stdin):
                stdin, bare = warm.wrap(stdin), warm.bare_python(cmd)
            line, stdin = self._folders.beside(bare, stdin) if bare else self._folders.ahead_of(line, stdin)
            hints = [f"--next={line}"] if bare else []
            return self._with_steps(lambda: program.execute(flags, line, stdin, escalation, hints))

        outcome = run(escalation.first_flags(in_data) if escalation else [])
        if escalation:
            # Only after a refusal for lack of a terminal, so the command has not run.
            flags = escalation.flags_after(outcome, in_data)
            outcome = escalation.finish(run(flags) if flags else outcome)
        outcome.check()
        return outcome.status, outcome.stdout, outcome.stderr

    def _catch_up(self, program: Program, flags: list[str]) -> None:
        """Run the steps that were put off, by themselves."""
        if self._folders.steps:
            line, stdin = self._folders.ahead_of(":", None)
            self._with_steps(lambda: program.execute(flags, line, stdin, None)).check()

    def _remove_folder(self, program: Program, flags: list[str], command: str) -> tuple[int, bytes, bytes]:
        outcome = self._retrying(lambda: program.execute(flags, command, None, None, ["--unawaited"]))
        outcome.check()
        return outcome.status, outcome.stdout, outcome.stderr

    def _home(self, program: Program, flags: list[str]) -> tuple[int, bytes, bytes]:
        """Ansible asks before each task that has files, but a session's home does not change."""
        note = program.home_note(flags)
        with contextlib.suppress(OSError):
            return 0, note.read_bytes(), b""
        outcome = self._retrying(lambda: program.execute(flags, HOME_QUERY, None, None))
        outcome.check()
        if not outcome.status:
            run_folder.keep(note, outcome.stdout)
        return outcome.status, outcome.stdout, outcome.stderr

    def put_file(self, in_path: str, out_path: str) -> None:
        super().put_file(in_path, out_path)
        if not os.path.exists(in_path):
            raise AnsibleFileNotFound(f"file or module does not exist: {in_path}")
        source, destination = os.path.abspath(in_path), self._remote_path(out_path)
        # An audit log is owed a Put for each file, with its size and hash.
        may_be_audited = self.get_option("addr") or os.environ.get("SSMD_CONFIG")
        if may_be_audited or not self._folders.postpone_upload(source, destination):
            self._transfer("put", source, destination)

    def fetch_file(self, in_path: str, out_path: str) -> None:
        super().fetch_file(in_path, out_path)
        if os.path.isdir(out_path):
            raise AnsibleError(f"{out_path} is a directory")
        self._transfer("get", self._remote_path(in_path), os.path.abspath(out_path))

    def _remote_path(self, path: str) -> str:
        """Older PowerShell shell plugins hand over paths in quotes."""
        path = os.fsdecode(path)
        quoted = self._windows and len(path) > 1 and path[0] == path[-1] and path[0] in "'\""
        return path[1:-1] if quoted else path

    def _transfer(self, verb: str, source: str, destination: str) -> None:
        settings = self._settings()
        program = self._program(settings)
        self._catch_up(program, settings.route_flags())
        flags = [*settings.route_flags(), *settings.bucket_flags()]
        outcome = self._retrying(lambda: program.transfer(verb, flags, source, destination))
        outcome.check()
        for line in outcome.stderr.decode(errors="replace").splitlines():
            display.warning(line)
