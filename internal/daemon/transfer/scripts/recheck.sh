# shellcheck shell=sh disable=SC2154
# Prints the file's SHA-256, unless it has changed since it was opened.
[ -f "$path" ] && digest <"$path" && [ "$(describe "$path")" = "$x_facts" ] || fail "it changed while it was read" 21
echo "$sum"
