# shellcheck shell=sh disable=SC2016
# Sets up an isolated node with all that the CIS and STIG baselines ask of sudo,
# shells, umask, /tmp and /proc, but for a password for sudo.
printf '%s\n' 'Defaults use_pty' 'Defaults requiretty' 'Defaults log_input, log_output' 'Defaults logfile=/var/log/sudo.log' \
	'Defaults env_reset, timestamp_timeout=0' 'Defaults umask=0077' 'Defaults !targetpw, !rootpw, !runaspw' >/etc/sudoers.d/baseline
chmod 440 /etc/sudoers.d/baseline

ln -sf bash /usr/bin/sh
printf '%s\n' 'TMOUT=2; readonly TMOUT; export TMOUT' 'umask 077' >/etc/profile.d/baseline.sh
sed -i 's/^UMASK.*/UMASK 077/' /etc/login.defs
chmod 700 /home/ssm-user /home/app

for folder in /tmp /var/tmp /dev/shm; do
	mount --rbind $folder $folder
	mount -o remount,bind,noexec,nosuid,nodev $folder
done
mount -t proc -o hidepid=2 proc /proc
