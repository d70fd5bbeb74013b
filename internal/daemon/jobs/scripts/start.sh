# shellcheck shell=sh disable=SC2154,SC2016
# Leaves a job under the name, whether ours or an earlier one.

# A lost session looks like the end of stdin, so its size is checked.
store_stdin() {
	_file=$_root/.new.$x_nonce.stdin
	(umask 077 && mkdir -p "$_root" && true >"$_file") || exit
	# shellcheck disable=SC2094
	exec 4>"$_file" 5<"$_file" 6<"$_file"
	rm -f "$_file"
	cat >&4 || exit
	[ "$(wc -c <&5)" -eq "$x_stdin" ] || exit
	exec <&6 4>&- 5<&- 6<&-
}

# The second setsid forks. With "&" the command would ignore SIGINT, unless job
# control is on, as it is for macOS, which has no setsid.
detach() {
	set -- sh -c 'eval "$x_supervise"' ssmd-job "$x_name"
	if command -v setsid >/dev/null; then exec setsid setsid "$@"; fi
	[ -n "$BASH_VERSION" ] || fail 'jobs need setsid'
	set -m
	"$@" <&0 &
}

if [ ! -d "$_job" ]; then
	[ -d "$_root" ] || export x_first=1
	[ "$x_stdin" = 0 ] || store_stdin
	export x_root="$_root"
	_complaints=$(detach 2>&1) # until the name is claimed
	[ -d "$_job" ] || fail "$_complaints"
fi
exec </dev/null
