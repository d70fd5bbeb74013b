# shellcheck shell=sh disable=SC2154,SC2034
# Goes before each of the other scripts. Their arguments are variables that
# start with x_. Status 20 means that a file is missing, 21 that it changed,
# and 22 that its checksum is wrong.
fail() {
	printf '%s\n' "$1" >&2
	exit "${2:-1}"
}
digest() {
	if command -v sha256sum >/dev/null; then sum=$(sha256sum); else sum=$(shasum -a 256); fi || exit
	sum=${sum%% *}
}
# A file that has not changed has the same stamp.
describe() { stat -L -c '%s %a %Y %i/%y/%z' "$1"; }
pack() { if [ "$1" = gzip ]; then gzip -c; else cat; fi; }
export LC_ALL=C
packing=plain
command -v gzip >/dev/null && packing=gzip
case $x_path in
\~ | \~/*) path=$HOME${x_path#?} ;;
/*) path=$x_path ;;
*) path=./$x_path ;;
esac
