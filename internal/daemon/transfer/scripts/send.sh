# shellcheck shell=sh disable=SC2154
# archive NAME... prints a tar stream of those entries of the directory.
archive() {
	if command -v tar >/dev/null; then
		# GNU's status 1 means that a file changed while it was read.
		TAR_OPTIONS=--no-unquote tar -cf - -C "$path" "$@" || { [ $? = 1 ] && [ "$x_growing" ]; }
		return
	fi
	command -v python3 >/dev/null || fail "a tree needs tar or python3 on the node"
	python3 -I -c 'import sys,tarfile
with tarfile.open(fileobj=sys.stdout.buffer, mode="w|") as archive: [archive.add(sys.argv[1] + "/" + name, name) for name in sys.argv[2:]]' "$path" "$@"
}
# send COMMAND... packs its output, and prints the SHA-256 of that on stderr.
# tee writes to a pipe made here, as under sudo it may not open the one that it was given.
send() {
	exec 4>&1
	failed=$({
		{ { ("$@") || echo failed >&5; } | tee /dev/fd/3 | { digest && echo "sha256 $sum" >&2; }; } 3>&1 | pack "$packing" >&4
	} 5>&1)
	[ -z "$failed" ] || exit 1
}
