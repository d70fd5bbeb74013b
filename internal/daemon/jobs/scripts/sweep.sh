# shellcheck shell=sh disable=SC2154,SC2030,SC2031 # expire runs inside sweep's subshell
# sweep removes, once a day, the jobs that have been over for x_keep seconds. It needs $_now.
sweep() (
	umask 077
	_today=$_root/.swept.$((_now / 86400))
	[ ! -e "$_today" ] && (set -C && true >"$_today") || exit 0
	for _stamp in "$_root"/.swept.*; do
		[ "$_stamp" = "$_today" ] || rm -f "$_stamp"
	done
	for _job in "$_root"/*; do
		expire <"$_job/record"
	done
	find "$_root" -mindepth 1 -maxdepth 1 \( -name '.new.*' -o -name '.old.*' \) -mtime +1 -exec rm -rf {} +
)

# Nobody knows when a job was lost, so its time counts from when that is first seen.
expire() {
	read -r _version
	[ "${_version:-ssmd-job 1}" = 'ssmd-job 1' ] || return
	while read -r _key _time _; do
		case $_key in ended | lost)
			[ "$((_now - _time))" -lt "$x_keep" ] || discard
			return
			;;
		esac
	done
	running || echo "lost $_now" >>"$_job/record"
}
