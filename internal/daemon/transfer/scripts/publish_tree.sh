# shellcheck shell=sh disable=SC2154
# Verifies the temporary tar file, unpacks it privately, and renames what it
# held into place: the whole tree if it is new, otherwise file by file.
set_time() { touch -d "@$1" "$2" 2>/dev/null || TZ=UTC0 touch -t "$(TZ=UTC0 date -r "$1" +%Y%m%d%H%M.%S)" "$2"; }
merge() (
	from=$1 to=$2
	[ -e "$to" ] || [ -h "$to" ] || [ ! -w "$from" ] || exec mv "$from" "$to"
	was=$(inspect '%a %Y' '%Mp%03Lp %m' "$from") && chmod u+rwx "$from" && mkdir -p "$to" || exit
	[ -w "$to" ] || chmod u+rwx "$to" || exit
	set --
	for entry in "$from"/* "$from"/.[!.]* "$from"/..?*; do
		if [ -d "$entry" ] && [ ! -h "$entry" ]; then
			merge "$entry" "$to/${entry##*/}" || exit
		elif [ -e "$entry" ] || [ -h "$entry" ]; then
			set -- "$@" "$entry"
			[ $# -lt 200 ] || { mv -f "$@" "$to/" && set --; } || exit
		fi
	done
	[ $# = 0 ] || mv -f "$@" "$to/" || exit
	# Only its owner may change a folder's mode and time.
	[ "$to" != "$path" ] || discard
	chmod "${was% *}" "$to" 2>/dev/null && set_time "${was#* }" "$to"
	true
)
trap discard EXIT
trap 'exit 1' HUP INT TERM
[ -f "$temp" ] || fail "the temporary file has gone"
digest <"$temp"
[ "$sum" = "$x_sha" ] || fail "what reached the node has another SHA-256" 22
mkdir "$temp.d" && mkdir -m 755 "$temp.d/tree" || exit
if command -v tar >/dev/null; then
	(umask 0 && tar -xpof "$temp" -C "$temp.d/tree") # busybox ignores -p
else
	command -v python3 >/dev/null || fail "a tree needs tar or python3 on the node"
	python3 -I -W ignore -c 'import sys,tarfile
archive = tarfile.open(sys.argv[1])
archive.chown, archive.extraction_filter = lambda *a, **k: None, lambda entry, _: entry
archive.extractall(sys.argv[2], {entry.name: entry for entry in archive}.values())' "$temp" "$temp.d/tree"
fi || exit
sync -f "$temp" 2>/dev/null || sync
merge "$temp.d/tree" "$path"
