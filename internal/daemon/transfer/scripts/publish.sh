# shellcheck shell=sh disable=SC2154
# Verifies the temporary file and renames it. Run again, it succeeds again.
if [ ! -f "$temp" ]; then
	[ -f "$path" ] && digest <"$path" && [ "$sum" = "$x_sha" ] && exit
	fail "the temporary file has gone"
fi
set_mode() {
	[ -f "$path" ] || exec chmod "$x_mode" "$temp"
	if ! cp --attributes-only --preserve=all --no-preserve=timestamps "$path" "$temp" 2>/dev/null; then
		chown "$(inspect %u:%g %u:%g "$path")" "$temp" 2>/dev/null
		chmod "$(inspect %a %Mp%03Lp "$path")" "$temp" || exit
	fi
	[ -z "$x_force" ] || chmod "$x_mode" "$temp"
}
# The two run side by side, as a small file's time is all in starting programs.
exec 3<"$temp"
set_mode &
digest <&3
wait $! || exit
[ "$sum" = "$x_sha" ] || fail "what reached the node has another SHA-256" 22
mv -f "$temp" "$path" || exit
trap - EXIT
