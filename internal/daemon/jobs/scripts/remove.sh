# shellcheck shell=sh disable=SC2154
[ -d "$_job" ] || exit 30
if running; then exit 31; fi
discard
