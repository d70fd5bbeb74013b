#!/usr/bin/python3 -IS
"""Stands in for the macOS program that it is called as, and refuses what only GNU's takes."""

import getopt
import os
import re
import sys

LETTERS = {
    "stat": "f:FlLnqrst:x",
    "touch": "A:acd:fhmr:t:",
    "cp": "HLPRacfinpvXx",
    "date": "f:jnRr:uv:",
    "mv": "fhinv",
    "readlink": "fn",
}


def field(info, match):
    width, kind = match.groups()
    times = {"Fm": info.st_mtime_ns, "Fc": info.st_ctime_ns}
    modes = {"Mp": info.st_mode >> 9 & 7, "Lp": info.st_mode & 0o777}
    if kind in times:
        return "%d.%09d" % divmod(times[kind], 10**9)
    if kind in modes:
        return f"%{width}o" % modes[kind]
    return str({"z": info.st_size, "m": int(info.st_mtime), "i": info.st_ino, "u": info.st_uid, "g": info.st_gid}[kind])


name = os.path.basename(sys.argv[0])
try:
    options, words = getopt.getopt(sys.argv[1:], LETTERS[name])
    options = dict(options)
    if name == "stat":
        info = os.stat(words[0], follow_symlinks="-L" in options)
        print(re.sub(r"%(\d*)([FML]?[a-z])", lambda match: field(info, match), options["-f"]))
    elif name == "touch" and options.get("-d", "").startswith("@"):
        sys.exit("touch: out of range or illegal time specification")
    elif name == "date" and "-r" in options:
        os.execv("/bin/date", ["date", "-d", "@" + options["-r"], *words])
    else:
        os.execv("/bin/" + name, [name, *sys.argv[1:]])
except (getopt.GetoptError, OSError) as error:
    sys.exit(f"{name}: {error}")
