#!/bin/sh
# Becomes systemd in the root $1. machine.py runs this as PID 1 of new namespaces.
set -eu
[ $$ = 1 ]

mount --bind "$1" "$1"
cd "$1"

# The kernel is the real machine's, so its settings are read-only and its devices are left out.
mount -t proc proc proc
mount --bind -o ro proc/sys proc/sys
mount -t sysfs -o ro sysfs sys
mount -t cgroup2 cgroup2 sys/fs/cgroup
mount -t tmpfs -o mode=755 tmpfs dev
cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty dev
mkdir dev/pts
mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
ln -s pts/ptmx dev/ptmx

# Not chroot, inside which PrivateUsers= cannot work.
pivot_root . mnt
umount --lazy /mnt
echo localhost >/etc/hostname
exec env -i container=other setpriv --bounding-set -sys_module,-sys_time,-sys_rawio /lib/systemd/systemd
