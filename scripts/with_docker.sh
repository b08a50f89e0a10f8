#!/usr/bin/env bash
# Runs a command with a Docker engine. Where none answers, root gets a private one that touches no network setting.
set -euo pipefail
docker version >/dev/null 2>&1 && exec "$@"

folder=$(mktemp -d)
chmod 755 "$folder"
export DOCKER_HOST="unix://$folder/socket"
echo '{}' >"$folder/daemon.json"
PATH="$PATH:/usr/sbin" dockerd --host "$DOCKER_HOST" --config-file "$folder/daemon.json" --pidfile "$folder/pid" \
  --data-root "$folder/data" --exec-root "$folder/run" \
  --iptables=false --ip6tables=false --ip-forward=false --ip-masq=false --bridge=none >"$folder/log" 2>&1 &
engine=$!
trap 'kill $engine; wait $engine || true; umount "$folder"/run/netns/* 2>/dev/null || true; rm -rf "$folder"' EXIT
until docker version >/dev/null 2>&1; do
  kill -0 $engine 2>/dev/null || { tail "$folder/log" >&2; exit 1; }
  sleep 0.2
done
"$@"
