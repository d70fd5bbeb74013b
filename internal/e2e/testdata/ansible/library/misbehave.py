#!/usr/bin/python3
"""A module that reports on its process, or ends badly."""

import os
import sys
import time

from ansible.module_utils.basic import AnsibleModule

module = AnsibleModule({"how": {"default": "report"}, "imports": {"default": "os"}})
how = module.params["how"]
if how == "raise":
    raise KeyError("boom")
if how == "exit":
    sys.exit("gave up")
if how == "kill":
    os.kill(os.getpid(), 9)
if how == "parent":
    with open(f"/proc/{os.getppid()}/cmdline") as parent:
        module.exit_json(warm="python" in parent.read().split("\0")[0])
umask = os.umask(0o777)
report = {
    "ids": [os.getuid(), sorted(os.getgroups())],
    "cwd": os.getcwd(),
    "umask": umask,
    "zone": time.strftime("%Z"),
    "environment": [os.environ.get(name) for name in ("SITE", "LEAK", "HOME")],
    "imported": getattr(__import__(module.params["imports"]), "VERSION", None),
    "executable": sys.executable,
    "stdin": sys.stdin.read(),
}
os.environ["LEAK"] = "1"
os.chdir("/dev")
module.exit_json(**report)
