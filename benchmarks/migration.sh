#!/usr/bin/env bash
# A real migration on generated histories: the writer of notes and their reader go from one model to another.
#   bash benchmarks/migration.sh FOLDER [OLD_MODEL NEW_MODEL [HISTORIES QUESTIONS]]
set -euo pipefail
old=${2:-smollm2-360m}
new=${3:-smollm2-1.7b}
mkdir -p "$1" && cd "$1"
export SOURCEKEEP_HOME=$PWD/home SOURCEKEEP_KEYS=$PWD/keys

sourcekeep init >/dev/null
sourcekeep bench generate --out . --histories "${4:-15}" --questions "${5:-2}"
sourcekeep ingest histories.jsonl
sourcekeep store add notes --kind notes --writer "$old"
sourcekeep repair notes
sourcekeep migrate plan notes --store notes --old-reader "$old" --new-reader "$new" --new-writer "$new" \
  --probes probes.jsonl --max-drop 0.1
sourcekeep migrate run notes --report notes.html || [ $? = 6 ]
