#!/usr/bin/env bash
# Runs the tests that need a sandbox. Root repeats them as an ordinary user, with the system's Python.
set -euo pipefail
cd "$(dirname "$0")/.."
.venv/bin/pytest --numprocesses 2 -m "sandbox and not slow" ${CI:+--no-skips}
[ "$(id -u)" = 0 ] || exit 0

# That user may not be able to read this checkout or its Python, so it gets copies.
user=54321
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cp -r --parents conftest.py pyproject.toml tests/helpers.py tests/sandbox plugins/mutation/tests "$folder"
/usr/bin/python3 -m venv --without-pip "$folder/venv"
.venv/bin/python -m pip --python "$folder/venv/bin/python" install --quiet --constraint constraints.txt \
  . plugins/mutation/ hypothesis psutil pytest pytest-xdist
chown -R $user "$folder"
socket=${DOCKER_HOST:-unix:///var/run/docker.sock}
group=$(stat -c %g "${socket#unix://}")
cd "$folder"
HOME="$folder" USER=ordinary setpriv --reuid=$user --regid=$user --groups="$group" \
  venv/bin/python -m pytest --numprocesses 2 --basetemp "$folder/tmp" --no-skips -m sandbox \
  tests/sandbox plugins/mutation/tests/test_{exploits,code}.py
