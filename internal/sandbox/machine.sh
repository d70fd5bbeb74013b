# shellcheck shell=sh
# Runs as root in a new mount namespace. $1 is an empty folder and $2 a script.
# It prints the namespace's name once the node is ready, and lasts until its
# input ends.
set -eu
mount -t tmpfs tmpfs "$1"
for folder in etc home root sbin usr var; do
	[ ! -L "/$folder" ] || continue
	mkdir "$1/$folder" "$1/$folder.work"
	chmod --reference "/$folder" "$1/$folder"
	mount -t overlay overlay -o "lowerdir=/$folder,upperdir=$1/$folder,workdir=$1/$folder.work" "/$folder"
done
mount -t tmpfs -o mode=755 tmpfs /run
mkdir -m 1777 /run/lock
echo "127.0.0.1 localhost $(uname -n) db.internal cache.internal" >/etc/hosts
# The real agent reboots the machine for a script that exits with 194.
rm -f /sbin/shutdown
printf '#!/bin/sh\necho "$*" >>/run/shutdowns\n' >/sbin/shutdown
chmod 755 /sbin/shutdown
for user in ssm-user app; do
	id "$user" >/dev/null 2>&1 || useradd --create-home --user-group --shell /bin/bash "$user"
done
echo 'ssm-user ALL=(ALL) NOPASSWD:ALL' >/etc/sudoers.d/ssm-agent-users
chmod 440 /etc/sudoers.d/ssm-agent-users
sh -ec "$2" >&2
readlink /proc/self/ns/mnt
exec cat >/dev/null
