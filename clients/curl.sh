#!/bin/sh
# Classifies a picture over HTTP, and prints the JSON.
set -eu
picture=${1:?usage: curl.sh PICTURE [MODEL]}

# The header goes through a pipe, since every user of a machine can read a command's arguments.
if [ -n "${EDGED_TOKEN_FILE:-}" ]; then sed -n '1s/^/Authorization: Bearer /p' "$EDGED_TOKEN_FILE"; fi |
    curl --silent --show-error --fail-with-body --header @- \
        ${EDGED_CA_FILE:+--cacert "$EDGED_CA_FILE"} \
        --url-query "model=${2:-}" --url-query top_k=3 --data-binary "@$picture" \
        "${EDGED_URL:-http://127.0.0.1:8051}/v1/classify"
