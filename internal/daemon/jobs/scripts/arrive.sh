# shellcheck shell=sh disable=SC2154
# Under Run Command, which gives many nodes one script and may do so late. $1 is
# the node's id, and x_fingerprints has ID=FINGERPRINT for each, with dots for spaces.
_fingerprint=
for _entry in $x_fingerprints; do # dash takes quadratic time to cut a long prefix
	case $_entry in "$1="*) _fingerprint="fingerprint $(echo "${_entry#*=}" | tr . ' ')" ;; esac
done
[ -n "$_fingerprint" ] || fail "the agent calls this node '$1'"
export x_node="$1" x_record="$x_record
$_fingerprint" HOME="$_home"
_root=$_root$x_node
_job=$_root/$x_name
[ -d "$_job" ] || [ "$(date +%s)" -le "$x_not_after" ] || exit 32
unset x_fingerprints x_not_after
