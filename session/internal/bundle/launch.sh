# shellcheck shell=sh
# Runs the Python in $_SSMD_LANES, which finds its arguments in the environment too.
for _python in python3 /usr/libexec/platform-python python; do
	"$_python" -I -S -c 'import sys;sys.exit(sys.hexversion<0x3060000)' </dev/null >/dev/null 2>&1 &&
		exec "$_python" -I -S -c 'import os;exec(os.environ["_SSMD_LANES"])' ssmd-lanes
done
echo 'no Python 3.6 or later' >&2
exit 1
