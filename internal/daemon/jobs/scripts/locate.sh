# shellcheck shell=sh disable=SC2154,SC3067
# Sets $_root, which must be the same however the user has come in. So it is
# under the home in the user database, whatever a profile has made of $HOME.
_user=${USER:-$(id -un 2>/dev/null)}
_home=
case $_user in '' | *[!A-Za-z0-9._@-]*) ;; *) eval "_home=~$_user" ;; esac
case $_home in /*) ;; *) _home=$HOME ;; esac
_root=${SSMD_JOBS_DIR:-$_home/.local/state/ssmd/jobs}

# A system account often has no home of its own. A person's may only be
# unmounted, and another place would then run their jobs again.
if [ -z "$SSMD_JOBS_DIR" ] && [ ! -O "$_home" ] && [ ! -d "$_root" ]; then
	_uid=$(id -u)
	[ "$_uid" -lt 1000 ] || [ "$_uid" = 65534 ] || [ -w "$_home" ] || fail "jobs are kept in the user's home, and $_home cannot be written"
	_root=/var/tmp/ssmd-jobs.$_uid
	mkdir -m 700 "$_root" 2>/dev/null
	if [ ! -O "$_root" ] || [ -L "$_root" ]; then fail "$_root cannot be made, or is another user's"; fi
fi
_root=$_root/$x_node
_job=$_root/$x_name
