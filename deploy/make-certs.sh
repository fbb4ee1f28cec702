#!/usr/bin/env bash
# Make the certificates for one Dask cluster, in a new folder that only you can read.
set -euo pipefail

folder=${1:?usage: make-certs.sh NEW_FOLDER [DAYS]}
days=${2:-365}
umask 077
mkdir -- "$folder"
cd -- "$folder"

new_key=(-newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days "$days")
openssl req -x509 "${new_key[@]}" -keyout ca.key -out ca.crt -subj "/CN=embedgeom authority" \
    -addext basicConstraints=critical,CA:TRUE -addext keyUsage=critical,keyCertSign
openssl req -x509 "${new_key[@]}" -keyout tls.key -out tls.crt -subj "/CN=embedgeom member" \
    -CA ca.crt -CAkey ca.key -addext basicConstraints=critical,CA:FALSE \
    -addext extendedKeyUsage=serverAuth,clientAuth

# Without the authority's key, nobody can ever make another certificate for this cluster.
rm ca.key
