# shellcheck shell=sh disable=SC2154
# Leaves the temporary file to a process that outlives any session, and removes
# the file once nobody has touched it for two minutes.
trap - EXIT
(
	trap '' HUP
	while touched=$(inspect %Y %m "$temp") && [ $(($(date +%s) - touched)) -lt 120 ]; do sleep 1; done
	[ ! -e "$temp" ] || discard
) </dev/null >/dev/null 2>&1 &
