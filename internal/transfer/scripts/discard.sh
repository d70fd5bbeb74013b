# shellcheck shell=sh disable=SC2154
# Removes the temporary file of a put that has failed.
rm -f "$temp"
