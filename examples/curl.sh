#!/bin/sh
# Tunes a module on a server, with nothing but curl and sed.
#   FUSETUNE_SERVER=http://127.0.0.1:8000 sh curl.sh MODULE OUT.tuned
set -eu
server=${FUSETUNE_SERVER:-http://127.0.0.1:8000}

api() {
    path=$1
    shift
    # The token goes through stdin, so that it does not show in the list of processes.
    echo "${FUSETUNE_TOKEN:+Authorization: Bearer $FUSETUNE_TOKEN}" |
        curl --silent --show-error --fail-with-body --header @- "$server/v1/$path" "$@"
}
field() { printf '%s' "$job" | sed -n "s/.*\"$1\":\"\([^\"]*\)\".*/\1/p"; }
fail() {
    printf '%s\n' "$job" >&2
    exit 1
}

job=$(api "jobs?wait=30" --header "Content-Type: application/octet-stream" --data-binary "@$1") || fail
while [ "$(field status)" = queued ] || [ "$(field status)" = running ]; do
    job=$(api "jobs/$(field id)?wait=30") || fail
done
[ "$(field status)" = succeeded ] || fail

api "configs/$(field config_id)/module" --output "$2.partial"
mv "$2.partial" "$2"
echo "Wrote $2 (config $(field config_id))"
