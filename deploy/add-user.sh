#!/bin/sh
# The packages run this after installing. The service is left for the operator to enable.
set -e
getent passwd ssmd >/dev/null || useradd --system --user-group --home-dir /var/lib/ssmd --shell /usr/sbin/nologin ssmd
if [ -d /run/systemd/system ]; then systemctl daemon-reload; fi
