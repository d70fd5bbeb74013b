# shellcheck shell=sh disable=SC2154
# Under Run Command: waits for the job, unless it is another's of the same name.
# Then sends as much of it as there is room for, stdout last.
grep -q "^$_fingerprint" "$_job/record" || exit 0
await_end
_size=$(wc -c <"$_job/stderr")
head -c "$x_room" <&5 >&9
report
[ "$_size" -ge "$x_room" ] || head -c "$((x_room - _size))" <&4 >&9
