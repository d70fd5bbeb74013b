# shellcheck shell=sh disable=SC2154
# set_time SECONDS FILE...
set_time() {
	seconds=$1
	shift
	touch -c -d "@$seconds" "$@" 2>/dev/null || TZ=UTC0 touch -c -t "$(TZ=UTC0 date -r "$seconds" +%Y%m%d%H%M.%S)" "$@"
}
# impose FILE gives it what the user asked for: x_owner, and $forced_mode.
impose() {
	[ -z "$x_owner" ] || chown -h "$x_owner" "$1" || return
	[ -z "$forced_mode" ] || chmod "$forced_mode" "$1"
}
overwrite() {
	cat "$1" >"$2" && rm -f "$1" && impose "$2" || return
	echo "note in-place 1" >&2
}
# replace NEW OLD gives OLD the contents of NEW, and keeps all else about it.
replace() {
	was=$(inspect '%u:%g %a %h' '%u:%g %Mp%03Lp %l' "$2") || return
	was_owner=${was%% *} was_names=${was##* } was_mode=${was#* }
	cp --attributes-only --preserve=all --no-preserve=timestamps "$2" "$1" 2>/dev/null
	# chown also drops security.capability.
	if ! chown "$was_owner" "$1" 2>/dev/null && [ -w "$2" ] && [ "$was_names" = 1 ] && [ -z "$x_owner" ]; then
		overwrite "$1" "$2"
		return
	fi
	chmod "${was_mode% *}" "$1" && impose "$1" || return
	said=$(mv -f "$1" "$2" 2>&1) && return
	[ -w "$2" ] || fail "$said"
	overwrite "$1" "$2"
}
# verify ends the script unless the temporary file has the right contents.
verify() {
	[ -z "$x_resume" ] || dd if=/dev/null of="$temp" bs=1 seek="$x_size" 2>/dev/null # an earlier source may have been longer
	digest <"$temp"
	[ "$sum" = "$x_sha" ] && return
	rm -f "$temp"
	fail "what reached the node has another SHA-256" 22
}
