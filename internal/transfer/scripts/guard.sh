# shellcheck shell=sh disable=SC2154
# Leaves the temporary file to a process that outlives any session, and removes
# the file once nobody has touched it for two minutes.
trap - EXIT
(
	trap '' HUP
	while [ -n "$(find "$temp" -mmin -2)" ]; do sleep 1; done
	rm -f "$temp"
) </dev/null >/dev/null 2>&1 &
