# shellcheck shell=sh
# Makes the Debian root in $1 behave like the official Python image, and removes what it learnt from the host.
set -eu
cd "$1"

ln -s /usr/bin/python3 usr/local/bin/python
ln -s /usr/bin/python3 usr/local/bin/python3
cp usr/bin/pip3 usr/local/bin/pip
cp usr/bin/pip3 usr/local/bin/pip3
rm -f usr/lib/python3*/EXTERNALLY-MANAGED

# Packages such as Java's fail to install without this folder.
mkdir -p usr/share/man/man1
printf 'Acquire::Languages "none";\nDPkg::Post-Invoke { "rm -f /var/cache/apt/archives/*.deb || true"; };\n' \
    > etc/apt/apt.conf.d/slim

# apt's own example names Debian's public archive, which replaces whatever mirror was used here.
rm -f etc/apt/sources.list etc/apt/sources.list.d/*
awk '$1 == "deb" { print $1, $2, $3, "main" }' usr/share/doc/apt/examples/sources.list > etc/apt/sources.list
test -s etc/apt/sources.list
rm -rf var/lib/apt/lists/* var/log/apt/* var/log/*.log

rm -f etc/hostname etc/resolv.conf
touch etc/hostname etc/resolv.conf
