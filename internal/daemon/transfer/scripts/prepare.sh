# shellcheck shell=sh disable=SC2154
# Says "same", "special" or "send", how data may be packed, and the destination.
# After "send" the temporary file exists, and is removed when the script ends.
reply() { printf '%s %s %s\000' "$1" "$packing" "$path"; }
[ -d "$folder" ] || fail "there is no directory $folder" 20
if [ "$x_tree" ]; then
	[ ! -e "$path" ] || [ -d "$path" ] || fail "it is not a directory"
elif [ -d "$path" ]; then
	fail "$path is a directory"
elif [ -f "$path" ]; then
	[ -z "$x_early" ] || exit 0
	if [ "$x_sha" ] && [ -r "$path" ] && [ "$(inspect %s %z "$path")" = "$x_size" ] && digest <"$path" && [ "$sum" = "$x_sha" ]; then
		[ -z "$x_force" ] || chmod "$x_mode" "$path" || exit
		reply same
		exit
	fi
	[ -w "$path" ] || fail "permission denied"
elif [ -e "$path" ]; then
	reply special
	exit
fi
[ -w "$folder" ] || fail "permission denied in $folder"
trap 'rm -f "$temp"' EXIT
trap 'exit 1' HUP INT TERM
set -C
true >>"$temp" || exit
set +C
reply send
