# shellcheck shell=sh disable=SC2154
# Runs in the command's shell, before it. The watcher sits in the command's
# process group, so that "kill 0" cannot hit a reused pid. End of file means
# that the supervisor was killed, and nobody could learn the status.
(
	trap '' HUP INT QUIT TERM USR1 USR2
	{
		while read -r _order && [ -z "$_order" ]; do :; done
		[ "$_order" != release ] || exit
		exec </dev/null
		[ -z "$_order" ] || echo "stopped $_order" >>"$x_root/$x_name/record"
		kill -s TERM 0
		sleep "$x_grace" || sleep "$((${x_grace%.*} + 1))"
		kill -s KILL 0
	} <&6 6<&- &
) </dev/null >/dev/null 2>&1
exec 6<&-
