#!/usr/bin/env bash
# Check tonight's embeddings against the last good ones. Run it beside study.toml and checks.txt.
# The link `baseline` moves only when the checks pass, or under --accept.
set -euo pipefail

if (($# < 1)); then
    echo "usage: nightly.sh FOLDER [OPTION OF embedgeom run...] | nightly.sh --accept" >&2
    exit 2
fi
exec 9>nightly.lock
flock -n 9 || { echo "Another nightly.sh is running here." >&2 && exit 2; }

if [[ $1 != --accept ]]; then
    [[ -d $1 ]] || { echo "$1 is not a folder." >&2 && exit 2; }
    mapfile -t checks < <(grep -Ev '^\s*(#|$)' checks.txt)

    # A copy, so that what becomes the baseline is exactly what was checked.
    night=nights/embeddings-$(date +%FT%H%M%S)-$$
    mkdir -p "$night"
    cp -RL -- "$1/." "$night"
    ln -sfnT "$night" candidate
    # Until a night has passed, each is compared with itself.
    [[ -L baseline ]] || ln -sT candidate baseline
    for old in nights/embeddings-*; do
        [[ $old -ef baseline || $old -ef candidate ]] || rm -rf -- "$old"
    done

    embedgeom run study.toml --out results --store results/store.zarr "${@:2}"
    embedgeom gc results/store.zarr --keep 7 --yes >/dev/null
    embedgeom check results "${checks[@]}"
fi

[[ -d candidate ]] || { echo "There is no night to accept yet." >&2 && exit 2; }
ln -sfnT "$(readlink candidate)" baseline
echo "The baseline is now $(readlink baseline)." >&2
