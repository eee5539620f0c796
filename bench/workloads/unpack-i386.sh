#!/bin/sh
# Unpacks Debian's i386 packages of these names, and all that they need, in ./i386. It installs nothing.
set -eu
rm -rf i386 apt
mkdir -p apt/lists/partial apt/archives/partial i386/usr/bin i386/usr/lib
ln -s usr/bin usr/lib i386
touch apt/status
get() {
    apt-get -qq -o APT::Architecture=i386 -o APT::Architectures=i386 -o Debug::NoLocking=1 \
        -o Dir::Cache="$PWD/apt" -o Dir::State::Lists="$PWD/apt/lists" \
        -o Dir::State::status="$PWD/apt/status" "$@"
}
get update
get install --download-only --no-install-recommends "$@"
for package in apt/archives/*.deb; do
    dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink -C i386
done
rm -rf apt
