#!/bin/sh
# Installs the Debian packages that Qt and OpenGL need, and for "tests" a virtual screen.
# Where it may not install them, it prints the command.
set -eu
[ "$(uname)" = Linux ] || exit 0

wanted="libgl1 libegl1 libgl1-mesa-dri libglx-mesa0 libxkbcommon-x11-0 libdbus-1-3 libfontconfig1
libxcb-cursor0 libxcb-icccm4 libxcb-image0 libxcb-keysyms1 libxcb-randr0 libxcb-render-util0
libxcb-xinerama0 libxcb-shape0 fonts-dejavu-core"
[ "$1" = viewer ] || wanted="$wanted xvfb xauth"

if ! command -v dpkg-query >/dev/null; then
    [ "$1" = viewer ] || command -v xvfb-run >/dev/null && exit 0
    echo "Install your distribution's counterparts of:" $wanted >&2
    exit 1
fi

missing=""
for package in $wanted; do
    dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q "ok installed" ||
        missing="$missing $package"
done
[ -n "$missing" ] || exit 0

install="apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq$missing"
if [ "$(id -u)" = 0 ]; then
    sh -c "$install"
elif sudo -n true 2>/dev/null; then
    sudo sh -c "$install"
else
    echo "Some system packages are missing. Install them with:" >&2
    echo "  sudo apt-get update && sudo apt-get install$missing" >&2
    # A desktop may well manage without them.
    [ "$1" = viewer ]
fi
