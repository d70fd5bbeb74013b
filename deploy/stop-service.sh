#!/bin/sh
# The packages run this before their files go. dpkg says "remove" and rpm 0, unless it is for an upgrade.
set -e
case $1 in
remove | 0) if [ -d /run/systemd/system ]; then systemctl disable --now ssmd.service; fi ;;
esac
