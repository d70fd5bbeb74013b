# shellcheck shell=sh disable=SC2154,SC2034
# Verifies the temporary file and renames it. Run again, it succeeds again.
if [ ! -f "$temp" ]; then
	[ -f "$path" ] && digest <"$path" && [ "$sum" = "$x_sha" ] && exit
	fail "the temporary file has gone"
fi
# A directory that is made with no umask shows what a default ACL allows.
allowed_mode() (
	umask 0
	mkdir "$temp.d" && allowed=$(inspect %a %Lp "$temp.d") && rmdir "$temp.d" && printf %o $((0$x_mode & (0$allowed | 07000)))
)
verify
[ -z "$x_sparse" ] || fallocate --dig-holes "$temp" 2>/dev/null
forced_mode=${x_force:+$x_mode}
if [ "$staging" != "$folder" ]; then
	overwrite "$temp" "$path"
elif [ -f "$path" ]; then
	replace "$temp" "$path"
else
	if [ -z "$x_force" ] && has_acl "$folder"; then forced_mode=$(allowed_mode) || exit; else forced_mode=$x_mode; fi
	impose "$temp" && mv -f "$temp" "$path"
fi || exit
keep_on_exit
