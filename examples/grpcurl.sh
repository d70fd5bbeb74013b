#!/bin/sh
# The calls of examples/controller, by grpcurl: grpcurl.sh TARGET PATH
# It needs SSMD_ADDR, SSMD_TOKEN and SSMD_TLS_CA. Bytes are base64 in JSON.
set -eu
case $1$2 in *[\"\\]*) echo 'this example takes no quotes or backslashes' >&2 && exit 2 ;; esac

# grpcurl expands the token itself, which keeps it off the command line.
call() {
	# shellcheck disable=SC2016
	grpcurl -cacert "$SSMD_TLS_CA" -expand-headers -H 'authorization: Bearer ${SSMD_TOKEN}' -H "ssmd-target: $target" "$@"
}
target=$1

call "$SSMD_ADDR" list ssmd.v1.SsmdService

call -d @ "$SSMD_ADDR" ssmd.v1.SsmdService/Put <<END
{"header": {"route": {"target": "$1"}, "remote": {"path": "$2"}}}
{"data": "aGVsbG8K"}
{"commit": {"size": 6, "sha256": "WJG1tSLV3whtD/CxEPvZ0hu0/HFjrzTQgoai6Eb2vgM="}}
END

call -d @ "$SSMD_ADDR" ssmd.v1.SsmdService/Run <<END
{"route": {"target": "$1"}, "command": {"line": "cat \"\$FILE\"; exit 3", "env": ["FILE=$2"]}}
END
