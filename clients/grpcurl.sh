#!/bin/sh
# Classifies a picture with grpcurl, which learns the messages from the daemon and needs no .proto.
set -eu
picture=${1:?usage: grpcurl.sh PICTURE [MODEL]}
model=${2:-}
data=$(base64 <"$picture" | tr -d '\n')

if [ -n "${EDGED_CA_FILE:-}" ]; then set -- -cacert "$EDGED_CA_FILE"; else set -- -plaintext; fi
if [ -n "${EDGED_TOKEN_FILE:-}" ]; then
    # grpcurl fills the token in, since every user of a machine can read a command's arguments.
    TOKEN=$(head -n 1 "$EDGED_TOKEN_FILE")
    export TOKEN
    set -- "$@" -expand-headers -H 'authorization: Bearer ${TOKEN}'
fi

printf '{"model": "%s", "top_k": 3, "images": [{"data": "%s"}]}' "$model" "$data" |
    grpcurl "$@" -emit-defaults -d @ "${EDGED_SERVER:-127.0.0.1:50051}" edged.v1.Inference/Classify
