#!/bin/sh
# Builds a deb and an rpm: deploy/package.sh VERSION [FOLDER]. It needs nfpm. GOARCH picks the architecture.
set -eu
umask 022
VERSION=${1:?usage: deploy/package.sh VERSION [FOLDER]} GOARCH=$(go env GOARCH)
export VERSION GOARCH
mkdir -p "${2:-dist}"
out=$(cd "${2:-dist}" && pwd) work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$(dirname "$0")/.."
cp -R deploy/. "$work"
CGO_ENABLED=0 GOOS=linux go build -ldflags "-s -X github.com/ssmd/ssmd/internal/version.release=$VERSION" -o "$work/build/ssmd" ./cmd/ssmd
CGO_ENABLED=0 GOOS='' GOARCH='' go build -o "$work/native" ./cmd/ssmd
cd "$work"
for shell in bash fish zsh; do ./native completion "$shell" >"build/$shell"; done
for format in deb rpm; do nfpm package --packager "$format" --target "$out"; done
