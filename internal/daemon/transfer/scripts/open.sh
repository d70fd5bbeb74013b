# shellcheck shell=sh disable=SC2154
# Prints "TYPE HOW PACKING SIZE MODE TIME STAMP". HOW is "same", "ranges", "none",
# or "inline", after which come the contents, and their SHA-256 on stderr.
if [ ! -e "$path" ]; then
	said=$(describe "$path" 2>&1)
	case $said in *denied*) fail "permission denied" ;; esac
	fail "no such file or directory" 20
fi
facts=$(describe "$path") || exit
size=${facts%% *} type=special how=inline
[ -f "$path" ] && type=regular
[ -d "$path" ] && type=directory
[ "$x_stat" ] || [ -r "$path" ] || fail "permission denied"
if [ "$x_stat" ] || { [ $type = directory ] && [ -z "$x_tree" ]; }; then
	how=none
elif [ $type = regular ] && [ "$size" -gt 0 ] && [ "$size" = "$x_size" ] && digest <"$path" && [ "$sum" = "$x_sha" ]; then
	how=same
elif [ $type = regular ] && [ "$size" -ge "$x_inline" ]; then
	how=ranges
elif [ $type = special ] || { [ $type = regular ] && [ "$size" -lt 8192 ]; }; then
	packing=plain
fi
echo "$type $how $packing $facts"
if [ "$x_stat" = checksum ] && [ $type = regular ]; then
	digest <"$path"
	echo "sha256 $sum" >&2
fi
[ $how = inline ] || exit 0
# A small file is read twice, which takes half the processes. Those of /proc
# and /sys, whose sizes are whole pages, may differ at every reading.
if [ $type = regular ] && [ "$packing" = plain ] && [ $((size % 4096)) != 0 ]; then
	cat "$path" &
	digest <"$path"
	echo "sha256 $sum" >&2
	wait $!
	exit
fi

contents() {
	if [ $type != directory ]; then
		cat "$path"
	elif command -v tar >/dev/null; then
		tar -cf - -C "$path" .
	else
		command -v python3 >/dev/null || fail "a tree needs tar or python3 on the node"
		python3 -I -c 'import sys,tarfile
with tarfile.open(fileobj=sys.stdout.buffer, mode="w|") as archive: archive.add(sys.argv[1] + "/", ".")' "$path"
	fi
}
# One reading serves both the daemon and the checksum. tee writes to a pipe
# made here, as under sudo it may not open the one that it was given.
exec 4>&1
failed=$({
	{ { (contents) || echo failed >&5; } | tee /dev/fd/3 | { digest && echo "sha256 $sum" >&2; }; } 3>&1 | pack "$packing" >&4
} 5>&1)
[ -z "$failed" ] || exit 1
[ $type != regular ] || [ "$size" = 0 ] || [ "$(describe "$path")" = "$facts" ] || fail "it changed while it was read" 21
