# shellcheck shell=sh disable=SC2154,SC2034
# Goes before each script of a put. It finds the destination as cp would, and
# names the temporary file beside it.
umask 077
if [ -d "$path" ]; then
	[ -n "$x_name" ] || fail "it is a directory"
	path=${path%/.}
	[ "$x_name" = . ] || path=${path%/}/$x_name
	path=${path:-/}
elif [ "$x_tree" ]; then
	path=${path%/}
fi
if [ -h "$path" ]; then
	path=$(readlink -f "$path" && echo .) || fail "its link leads nowhere" 20
	path=${path%??}
fi
folder=${path%/*}/
[ "$x_tree" ] && [ -d "$path" ] && folder=$path/
# A file whose folder takes no new one is verified elsewhere, and then overwritten.
staging=$folder
case $path in /proc/* | /sys/*) is_setting=1 ;; *) is_setting= ;; esac
if [ -f "$path" ] && { [ "$is_setting" ] || [ ! -w "$folder" ]; }; then staging=${TMPDIR:-/tmp}/; fi
temp=$staging.ssmd.$x_id
has_acl() {
	case $(ls -ldL "$1") in ??????????+*) return 0 ;; esac
	return 1
}
discard() {
	[ ! -e "$temp.d" ] || rm -rf "$temp.d" 2>/dev/null || { chmod -R u+rwx "$temp.d" && rm -rf "$temp.d"; }
	rm -f "$temp"
}
# A signal can skip the EXIT trap or cut it short, so its own trap discards too.
discard_on_exit() {
	trap 'trap "" HUP INT PIPE TERM; discard' EXIT
	trap 'trap "" HUP INT PIPE TERM; discard; exit 1' HUP INT PIPE TERM
}
keep_on_exit() { trap - EXIT HUP INT PIPE TERM; }
