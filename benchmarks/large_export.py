"""Import a large zipped ChatGPT export, and report the peak memory of all the command's processes together.

python benchmarks/large_export.py [--megabytes 1000]

The export is made up, in a temporary folder that is removed afterwards. It needs about 2.5 times its size on disk.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
import uuid
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

SOURCEKEEP = str(Path(sys.executable).with_name("sourcekeep"))


def conversation(number: int, chance: random.Random, prose: str) -> dict[str, Any]:
    """Short prompts, longer replies, and now and then a reply that was regenerated."""
    mapping: dict[str, Any] = {"root": {"id": "root", "message": None, "parent": None, "children": []}}
    parent, start = "root", 1_700_000_000 + number * 600
    for turn in range(2 * chance.randint(2, 20)):
        role, size = ("assistant", chance.randint(300, 3000)) if turn % 2 else ("user", chance.randint(20, 500))
        for _ in range(2 if turn % 2 and chance.random() < 0.1 else 1):
            node, at = str(uuid.UUID(int=chance.getrandbits(128))), chance.randrange(len(prose) - size)
            message = {
                "id": node,
                "author": {"role": role, "name": None, "metadata": {}},
                "create_time": start + turn * 7.25,
                "content": {"content_type": "text", "parts": [prose[at : at + size]]},
                "status": "finished_successfully",
                "metadata": {"model_slug": "gpt-4o", "citations": []},
                "recipient": "all",
            }
            mapping[node] = {"id": node, "message": message, "parent": parent, "children": []}
            mapping[parent]["children"].append(node)
        parent = node
    return {"id": f"conversation-{number}", "create_time": start, "current_node": parent, "mapping": mapping}


def write_export(path: Path, size: int) -> int:
    """Gives the number of messages."""
    chance = random.Random(0)
    words = ["".join(chance.choices("etaoinshrdlucé", k=chance.randint(2, 9))) for _ in range(5000)]
    prose = " ".join(chance.choices(words, k=200_000))
    written = messages = number = 0
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("conversations.json", "w", force_zip64=True) as member,
    ):
        while written < size:
            made = conversation(number, chance, prose)
            written += member.write((b", " if number else b"[") + json.dumps(made).encode())
            messages, number = messages + len(made["mapping"]) - 1, number + 1
        member.write(b"]")
    return messages


def run_measured(command: list[str], settings: dict[str, str]) -> tuple[bytes, int]:
    """Return a command's output, and the most memory that all its processes held together when they were looked at."""
    peak = 0
    with tempfile.TemporaryFile() as output:
        process = psutil.Popen(command, env=settings, stdout=output)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            time.sleep(0.1)
        if process.returncode:
            sys.exit(process.returncode)
        output.seek(0)
        return output.read(), peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000, help="of JSON, before it is zipped")
    megabytes = parser.parse_args().megabytes
    with tempfile.TemporaryDirectory() as folder:
        export = Path(folder, "export.zip")
        messages = write_export(export, megabytes * 10**6)
        settings = {**os.environ, "SOURCEKEEP_HOME": f"{folder}/home", "SOURCEKEEP_KEYS": f"{folder}/keys"}
        subprocess.run([SOURCEKEEP, "init"], env=settings, check=True, capture_output=True)
        started = time.monotonic()
        output, peak = run_measured([SOURCEKEEP, "ingest", str(export), "--subject", "someone", "--json"], settings)
        seconds, report, zipped = time.monotonic() - started, json.loads(output), export.stat().st_size
    if report["events"] != messages:
        sys.exit(f"{messages:,} messages were written, and {report['events']:,} recorded.")
    sizes = {"json_mb": megabytes, "zip_mb": round(zipped / 1e6), "histories": report["histories"], "events": messages}
    print(json.dumps(sizes | {"seconds": round(seconds, 1), "peak_memory_mb": round(peak / 1e6)}))


if __name__ == "__main__":
    main()
