#!/usr/bin/env bash
# Installs rlrun as a user would, outside the checkout and with its base dependencies alone: from the last commit's
# git URL, then from a built wheel. Each must train and render; the wheel also with nowhere to write but the run.
set -euo pipefail
source="$(cd "$(dirname "$0")/.." && pwd)"
scratch="$(mktemp -d)"
trap 'chmod -R u+w "$scratch"; rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH PYTHONDONTWRITEBYTECODE DISPLAY WAYLAND_DISPLAY
export PIP_CONSTRAINT="$source/constraints.txt${PIP_CONSTRAINT:+ $PIP_CONSTRAINT}" PIP_DISABLE_PIP_VERSION_CHECK=1
export PIP_COMPILE=0 # The first commands compile the modules that they import, which are few of those installed.

# Its arguments are a command that runs another.
train_and_render() {
    mkdir "$scratch/my runs"
    cd "$scratch/my runs"
    "$@" ../venv/bin/rlrun train frozenlake
    "$@" ../venv/bin/rlrun eval --render >shown.txt
    grep "^exact return  1;" shown.txt
    "$@" ../venv/bin/rlrun init --schema
    "$@" ../venv/bin/rlrun init --game csharp
    for name in Policy.cs bot.h bot.mjs bot.gd bot.py; do
        "$@" ../venv/bin/rlrun export --out "$name"
    done
    "$@" ../venv/bin/python -I -S -c 'import runpy; assert runpy.run_path("bot.py")["choose"](0) in range(4)'
    "$@" ../venv/bin/rlrun report runs/* --out report.html
    if "$@" ../venv/bin/rlrun export --out policy.onnx 2>refusal.txt; then exit 1; fi
    grep "onnx. extra" refusal.txt
    cd "$scratch"
    rm -r "my runs"
}

"${PYTHON:-python3}" -m venv venv
venv/bin/pip install --quiet "git+file://$source"
train_and_render env

venv/bin/pip wheel --quiet --no-deps --wheel-dir wheels "$source"
venv/bin/pip install --quiet --no-deps --force-reinstall wheels/rlrun-*.whl
test -f venv/lib/python*/site-packages/rlrun/py.typed
mkdir venv/home
chmod -R a-w venv
# Root writes whatever the rights say, so for root it takes a mount.
read_only=(env -u XDG_CACHE_HOME -u NUMBA_CACHE_DIR HOME="$scratch/venv/home")
if [ "$(id -u)" = 0 ]; then
    read_only+=(unshare --mount sh -c 'mount --bind -o ro "$0" "$0" && ! touch "$0/probe" 2>/dev/null && exec "$@"' "$scratch/venv")
fi
train_and_render "${read_only[@]}"
echo "both installs work"
