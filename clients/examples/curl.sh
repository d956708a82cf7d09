#!/usr/bin/env bash
# Asks for a softmax with curl, saves its binaries in the current folder, and prints how to launch them.
set -euo pipefail

# curl cannot tell whose daemon has the default port, so there is no default.
url=${KERNMILL_URL:?name a daemon that you trust, such as http://127.0.0.1:7433}
flags=(--silent --show-error --fail-with-body)
if [[ $url =~ ^http://(localhost|127(\.[0-9]+){3}|\[::1\])(:[0-9]+)?(/|$) ]]; then
  flags+=(--noproxy '*')
elif [[ -n ${KERNMILL_TOKEN:-} && ${KERNMILL_ALLOW_PLAIN_HTTP:-} != 1 ]]; then
  flags+=(--proto '=https')
fi

# The token goes through a pipe, since other users can read a command line.
ask() {
  curl "${flags[@]}" --header @<(echo "${KERNMILL_TOKEN:+Authorization: Bearer $KERNMILL_TOKEN}") "$url$1" "${@:2}"
}

if ! answer=$(ask /v1/compile --json '{"workload": {"op": "softmax", "inputs": {"x": [1, 4]}}}'); then
  jq --raw-output .detail <<<"$answer" >&2
  exit 1
fi
for digest in $(jq --raw-output '.plan.launches[].binary' <<<"$answer"); do
  ask "/v1/binaries/$digest" --output "$digest.bin"
  sha256sum --check --quiet <<<"$digest  $digest.bin"
done
jq '.plan | {buffers, launches}' <<<"$answer"
