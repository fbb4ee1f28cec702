#!/usr/bin/env bash
# Run a scheduler, a worker or a client with the certificates that make-certs.sh made.
set -euo pipefail

if (($# < 2)); then
    echo "usage: with-tls.sh CERTS_FOLDER COMMAND [ARGUMENT...]" >&2
    exit 2
fi
folder=$(realpath -- "$1")
shift

export DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True
export DASK_DISTRIBUTED__COMM__DEFAULT_SCHEME=tls
export DASK_DISTRIBUTED__COMM__TLS__CA_FILE=$folder/ca.crt
for role in SCHEDULER WORKER CLIENT; do
    export "DASK_DISTRIBUTED__COMM__TLS__${role}__CERT=$folder/tls.crt"
    export "DASK_DISTRIBUTED__COMM__TLS__${role}__KEY=$folder/tls.key"
done
exec "$@"
