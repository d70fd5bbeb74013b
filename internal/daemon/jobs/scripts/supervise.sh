# shellcheck shell=sh disable=SC2154,SC2016
# Claims the name, runs the command and records it, outside any session. For as
# long as it may add to the record, it holds the FIFOs control and alive, on
# descriptors 6 and 7. USR1 stops its own helpers.
_root=$x_root
_job=$_root/$x_name
_draft=$_root/.new.$x_nonce/$x_name
_now=$(date +%s) || exit

note() { echo "$*" >>"$_job/record"; }

# The record gets its block here, so a disk that fills later still takes the status.
draft() (
	umask 077
	mkdir -p "$_draft" && cd "$_draft" && mkfifo control alive && true >stdout && true >stderr || exit
	printf '%s\nstarted %s\n' "$x_record" "$_now" >record || fail "the record in $_root cannot be written; is its disk full?"
)

# A directory cannot be renamed over one that holds anything, so only one start wins.
claim() {
	trap 'rm -rf "${_draft%/*}"' EXIT
	draft || exit
	exec 6<>"$_draft/control" 7<>"$_draft/alive"
	mv -f "$_draft" "$_root/" || exit
	[ -z "$x_first" ] || (cd "$_root" && sync .. ../.. ../../.. ../../../.. ../../../../..)
	sync "$_job/record" "$_job" "$_root" || abandon
	trap - EXIT
}

abandon() {
	note abandoned
	discard
	exit 1
}

# It writes by a relative name, so that it cannot reach a later job of the same name.
keep_timeout() {
	exec 6>&- 7>&- </dev/null
	cd "$_job" && nap "$x_timeout" && echo timeout 1<>control
}

# The command gets a process group of its own, and only its three streams.
run() (
	trap - USR1
	exec 2>&1 >&4 3>&- 4>&- 6<"$_job/control" 7>&-
	if command -v setsid >/dev/null; then exec setsid sh -c 'eval "$x_watch"'; fi
	exec 4>&2 2>/dev/null
	set -m
	sh -c 'eval "$x_watch"' 2>&4 4>&-
	exit
)

# record STREAM. Past the limit, or on a full disk, the command's output is read and dropped.
record() {
	_stopped=
	trap '_stopped=1' USR1
	(
		trap '' XFSZ
		ulimit -f "$x_blocks"
		exec cat >>"$_job/$1"
	) && return
	trap '' USR1
	[ -n "$_stopped" ] || note cut "$1"
	exec 5<&0
	cat <&5 3>&- 5<&- 6>&- 7>&- &
}

# What the command has left running may hold its streams. A slow disk is waited for.
stop_recorders_soon() {
	trap - USR1
	exec 6>&- 7>&- </dev/null
	nap 0.25 && sync stdout stderr
	nap 0.25 && kill -s USR1 0
}

# conclude reads the status, and then nothing until both recorders have ended.
conclude() {
	read -r _status || return
	echo release >&6
	cd "$_job" || return
	stop_recorders_soon &
	read -r _
	_sizes=$(wc -c stdout stderr) && _now=$(date +%s) || return
	# shellcheck disable=SC2086
	set -- $_sizes
	note ended "$_now" "$_status" "$1" "$3"
}

claim
exec >/dev/null 2>&1
[ "$x_timeout" = 0 ] || keep_timeout &
trap '' USR1
{
	{
		{
			run
			echo "$?" >&3
		} | {
			exec >/dev/null 4>&-
			record stderr
		}
	} 4>&1 | {
		exec >/dev/null
		record stdout
	}
} 3>&1 | conclude
kill -s USR1 0
exec 6>&- 7>&- </dev/null
sync "$_job/stdout" "$_job/stderr" "$_job/record"
rmdir "${_draft%/*}"
sweep
