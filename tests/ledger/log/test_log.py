import json
import os
import subprocess
from base64 import b64decode
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sourcekeep.ledger.log import merkle
from sourcekeep.ledger.log.checkpoints import Checkpoint, Verifier
from support.keep import event
from support.outside import missing, need, shared


def vectors(name):
    return json.loads(shared(f"vectors/{name}.json").read_text())


def plain_root(hashes):
    if len(hashes) < 2:
        return hashes[0] if hashes else merkle.EMPTY_ROOT
    split = max(2**power for power in range(20) if 2**power < len(hashes))
    return merkle.node_hash(plain_root(hashes[:split]), plain_root(hashes[split:]))


@given(st.lists(st.integers(1, 20), min_size=1, max_size=5), st.data())
def test_the_fast_tree_agrees_with_the_plain_one(batches, data):
    hashes, frontier, nodes = [], [], {}
    for size in batches:
        new = [merkle.leaf_hash(bytes([len(hashes) + at])) for at in range(size)]
        frontier, made = merkle.extend(frontier, len(hashes), new, 0)
        hashes += new
        nodes |= {(level, at): node for level, at, node in made}
    root, size, index = plain_root(hashes), len(hashes), data.draw(st.integers(0, len(hashes) - 1))
    assert merkle.frontier_root(frontier) == root
    assert merkle.includes(root, size, index, hashes[index], merkle.inclusion_proof(lambda *at: nodes[at], index, size))
    proof = merkle.consistency_proof(lambda *at: nodes[at], index + 1, size)
    assert merkle.consistent(plain_root(hashes[: index + 1]), index + 1, root, size, proof)


def test_published_proof_vectors():
    for case in vectors("merkle_inclusion")["cases"]:
        given = b64decode(case["root"]), case["treeSize"], case["leafIdx"], b64decode(case["leafHash"])
        assert merkle.includes(*given, list(map(b64decode, case["proof"]))) != case["wantErr"], case["file"]
    for case in vectors("merkle_consistency")["cases"]:
        given = b64decode(case["root1"]), case["size1"], b64decode(case["root2"]), case["size2"]
        assert merkle.consistent(*given, list(map(b64decode, case["proof"]))) != case["wantErr"], case["file"]
    roots = vectors("merkle_roots")
    assert [merkle.leaf_hash(bytes.fromhex(leaf)).hex() for leaf in roots["leaves"]] == roots["leaf_hashes"]


def test_published_checkpoints_and_notes():
    tessera = vectors("checkpoints_tessera")
    hashes = [merkle.leaf_hash(leaf.encode()) for leaf in tessera["leaves_utf8"]]
    for size, note in enumerate(tessera["checkpoints_by_size"]):
        opened = Checkpoint.open(note, Verifier.parse(tessera["verifier_key"]))
        assert (opened.size, opened.root) == (size, merkle.frontier_root(merkle.extend([], 0, hashes[:size], 8)[0]))
    for signed in map(vectors, ["signed_note_c2sp", "signed_note_go"]):
        for verifier in map(Verifier.parse, signed["verifier_keys"]):
            assert signed["note"].startswith(verifier.open_note(signed["note"]))
            with pytest.raises(ValueError, match="not signed"):
                verifier.open_note("x" + signed["note"])


def test_go_accepts_our_checkpoints_and_proofs(keep, tmp_path):
    go, library = need("go"), Path("/usr/share/gocode")
    if not (library / "src/golang.org/x/mod").exists():
        missing("Debian's golang-golang-x-mod-dev is not installed")
    environment = {**os.environ, "GO111MODULE": "off", "GOPATH": str(library), "GOCACHE": str(tmp_path / "cache")}
    subprocess.run(
        [go, "build", "-o", tmp_path / "check", Path(__file__).parents[2] / "go/check.go"], env=environment, check=True
    )
    keep.ingest([event("a", "h", n, "x") for n in range(300)])
    old = keep("checkpoint")
    keep.ingest([event("a", "h", n, "x") for n in range(1500)])
    new = keep("checkpoint")
    document = {
        "key": new["verifier_key"],
        "old": old["checkpoint"],
        "new": new["checkpoint"],
        "consistency": keep("proof", "--old-size", old["size"])["hashes"],
        "inclusions": [keep("proof", "--index", index) for index in (0, 255, 256, 1323, 1324, 1499)],
    }
    assert subprocess.run([tmp_path / "check"], input=json.dumps(document), text=True).returncode == 0
    document["inclusions"][0]["index"] = 1
    assert subprocess.run([tmp_path / "check"], input=json.dumps(document), text=True).returncode == 1
