#!/usr/bin/env bash
# Two real migrations on generated histories: notes from SmolLM2-135M to -360M, and an index from MiniLM to e5-small-v2.
#   bash benchmarks/migration.sh FOLDER
set -euo pipefail
mkdir -p "$1" && cd "$1"
export SOURCEKEEP_HOME=$PWD/home SOURCEKEEP_KEYS=$PWD/keys

sourcekeep init >/dev/null
sourcekeep bench generate --out . --histories 10 --questions 3
sourcekeep ingest histories.jsonl
sourcekeep store add notes --kind notes --writer smollm2-135m
sourcekeep store add index --kind embeddings --embedder minilm
readers=(--old-reader smollm2-135m --new-reader smollm2-360m --probes probes.jsonl --max-drop 0.1)
for change in "notes --new-writer smollm2-360m" "index --new-embedder e5-small-v2"; do
  read -r store option model <<<"$change"
  sourcekeep repair "$store"
  sourcekeep migrate plan "$store" --store "$store" "$option" "$model" "${readers[@]}"
  sourcekeep migrate run "$store" --report "$store.html" || [ $? = 6 ]
done
