"""The Merkle log and its checkpoints agree with RFC 6962, with published vectors, and with Go's verifier."""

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
    """Compute a root as RFC 6962 defines it."""
    if not hashes:
        return merkle.EMPTY_ROOT
    if len(hashes) == 1:
        return hashes[0]
    split = max(2**power for power in range(20) if 2**power < len(hashes))
    return merkle.node_hash(plain_root(hashes[:split]), plain_root(hashes[split:]))


@given(st.lists(st.integers(1, 20), min_size=1, max_size=5), st.data())
def test_the_fast_tree_agrees_with_the_plain_one(batch_sizes, data):
    hashes = []
    frontier = []
    nodes = {}
    for batch_size in batch_sizes:
        batch = [merkle.leaf_hash(bytes([len(hashes) + offset])) for offset in range(batch_size)]
        frontier, completed = merkle.extend(frontier, len(hashes), batch, lowest=0)
        hashes += batch
        nodes |= {(node.level, node.position): node.hash for node in completed}

    def subtree(level, position):
        return nodes[level, position]

    root = plain_root(hashes)
    size = len(hashes)
    assert merkle.frontier_root(frontier) == root

    index = data.draw(st.integers(0, size - 1))
    proof = merkle.inclusion_proof(subtree, index, size)
    assert merkle.proves_inclusion(root, size, index, hashes[index], proof)

    old_size = index + 1
    proof = merkle.consistency_proof(subtree, old_size, size)
    assert merkle.proves_consistency(plain_root(hashes[:old_size]), old_size, root, size, proof)


def test_published_proof_vectors():
    for case in vectors("merkle_inclusion")["cases"]:
        accepted = merkle.proves_inclusion(
            root=b64decode(case["root"]),
            size=case["treeSize"],
            index=case["leafIdx"],
            leaf=b64decode(case["leafHash"]),
            proof=list(map(b64decode, case["proof"])),
        )
        assert accepted != case["wantErr"], case["file"]
    for case in vectors("merkle_consistency")["cases"]:
        accepted = merkle.proves_consistency(
            old_root=b64decode(case["root1"]),
            old_size=case["size1"],
            root=b64decode(case["root2"]),
            size=case["size2"],
            proof=list(map(b64decode, case["proof"])),
        )
        assert accepted != case["wantErr"], case["file"]
    roots = vectors("merkle_roots")
    assert [merkle.leaf_hash(bytes.fromhex(leaf)).hex() for leaf in roots["leaves"]] == roots["leaf_hashes"]


def test_published_checkpoints_and_notes():
    tessera = vectors("checkpoints_tessera")
    hashes = [merkle.leaf_hash(leaf.encode()) for leaf in tessera["leaves_utf8"]]
    for size, note in enumerate(tessera["checkpoints_by_size"]):
        opened = Checkpoint.open(note, Verifier.parse(tessera["verifier_key"]))
        tree = merkle.extend([], 0, hashes[:size], lowest=8)
        assert (opened.size, opened.root) == (size, merkle.frontier_root(tree.frontier))
    for signed in map(vectors, ["signed_note_c2sp", "signed_note_go"]):
        for verifier in map(Verifier.parse, signed["verifier_keys"]):
            assert signed["note"].startswith(verifier.open_note(signed["note"]))
            with pytest.raises(ValueError, match="not signed"):
                verifier.open_note("x" + signed["note"])


def test_go_accepts_our_checkpoints_and_proofs(keep, tmp_path):
    go = need("go")
    library = Path("/usr/share/gocode")
    if not (library / "src/golang.org/x/mod").exists():
        missing("Debian's golang-golang-x-mod-dev is not installed")
    environment = {**os.environ, "GO111MODULE": "off", "GOPATH": str(library), "GOCACHE": str(tmp_path / "cache")}
    subprocess.run(
        [go, "build", "-o", tmp_path / "check", Path(__file__).parents[2] / "go/check.go"], env=environment, check=True
    )
    keep.ingest([event("a", "h", n, "x") for n in range(300)])
    old = keep("checkpoint")
    keep.ingest([event("a", "h", n, "x") for n in range(1500)])
    keep("keys", "rotate")
    new = keep("checkpoint")
    document = {
        "key": old["verifier_key"],
        "old": old["checkpoint"],
        "new": new["checkpoint"],
        "consistency": keep("proof", "--old-size", old["size"])["hashes"],
        "inclusions": [keep("proof", "--index", index) for index in (0, 255, 256, 1323, 1324, 1499)],
    }
    assert subprocess.run([tmp_path / "check"], input=json.dumps(document), text=True).returncode == 0
    document["inclusions"][0]["index"] = 1
    assert subprocess.run([tmp_path / "check"], input=json.dumps(document), text=True).returncode == 1
