# shellcheck shell=sh disable=SC2154,SC2086
# Runs under sudo, before the command. $_tag names the operation, $_grace is a cancel's in hundredths
# of a second, and $_read runs the next line of stdin, which is the command. docs/runners.md has the steps.

tell() { printf '\036%s %s\n' "$_tag" "$1"; }

# Only the runner's own pipes are executable. Others are those of a sudo that logs.
if [ -x /dev/fd/0 ] && [ -x /dev/fd/1 ] && [ -x /dev/fd/2 ]; then
	tell "direct $$" >&2
	unset -f tell
	eval "unset _tag _read _grace; $_read"
	exit
fi

# Such a sudo drops what it has not passed on when its child exits, so this shell
# stays until the daemon has hung up on both streams. Only a write can find that out.
await_hangup() {
	_tries=0
	while printf .; do
		_tries=$((_tries + 1))
		if [ $_tries -lt 100 ]; then sleep 0.005; else sleep 0.2; fi || sleep 1
	done
}

# sudo's pipes are root's. Those to and from cat can be opened by name.
relay() {
	trap '' $_signals
	exec cat
}

# Two of the writers are this script's own shells.
children_write() {
	_writers=0
	for _fd in /proc/[0-9]*/fd/[12]; do
		# shellcheck disable=SC3013 # every sh on Linux has -ef
		if [ $_fd -ef /dev/fd/1 ] || [ $_fd -ef /dev/fd/5 ]; then _writers=$((_writers + 1)); fi
	done
	[ $_writers -gt 2 ]
}

# Children that outlive the command's shell get the time that they would have without sudo.
await_children() {
	_waited=0
	while [ $_waited -lt $_patience ] && children_write; do
		sleep 0.01
		_waited=$((_waited + 1))
	done
}

supervise() {
	_patience=25
	trap : $_signals
	trap '_patience=$((25 + _grace))' TERM
	(exec sh -c "$_read" 2>&5 4>&- 5>&-)
	_status=$?
	await_children
	trap '' $_signals PIPE
	{ tell "exit $_status" && await_hangup; } >&5
	printf %s "@$_tag:end@" && await_hangup
}

_signals='HUP INT QUIT TERM USR1 USR2'
tell "relayed $$" >&2
trap : $_signals
exec 4>&1 5>&2 2>/dev/null
relay | {
	trap : $_signals
	supervise | relay >&4
} 5>&1 | relay >&5
exit 0
