import json
import os
import subprocess
import sys

import pytest

from sourcekeep.errors import MissingExtra
from sourcekeep.repair.models import catalogue, environment
from sourcekeep.repair.models.specs import ModelSpec

IMPORT_EVERY_MODULE = """
import importlib, json, logging, os, pkgutil, sqlite3, sys
from unittest.mock import MagicMock

# These take long to import, or are not installed, and what they do to the process is not our doing.
for library in (
    "torch transformers transformers.cache_utils llguidance llguidance.hf llguidance.numpy vllm vllm.sampling_params"
).split():
    sys.modules[library] = MagicMock()

def other_settings():
    return logging.root.level, list(logging.root.handlers), dict(sqlite3.adapters), dict(sqlite3.converters)

environment_before = dict(os.environ)
settings_before = other_settings()
for name in ("sourcekeep", "sourcekeep.policy", "sourcekeep.ledger", "sourcekeep.repair", "sourcekeep.api"):
    package = importlib.import_module(name)
    for module in pkgutil.walk_packages(package.__path__, name + "."):
        if module.name != "sourcekeep.ledger.db.migrations.env":  # a script that only Alembic can run
            importlib.import_module(module.name)

assert "sourcekeep.repair.models.vllm_writer" in sys.modules
assert other_settings() == settings_before
print(json.dumps(dict(os.environ.items() - environment_before.items())))
"""


def test_importing_every_module_only_switches_telemetry_off():
    # This process has imported us already, so the child must not inherit its variables.
    bare = {name: os.environ[name] for name in ("PATH", "HOME", "PYTHONPATH") if name in os.environ}
    command = [sys.executable, "-c", IMPORT_EVERY_MODULE]
    program = subprocess.run(command, env=bare, capture_output=True, text=True, timeout=300)
    assert program.returncode == 0, program.stderr
    assert json.loads(program.stdout) == {
        "ORT_DISABLE_TELEMETRY": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "VLLM_NO_USAGE_STATS": "1",
    }


def test_vllm_is_told_to_stay_in_process_before_it_is_imported(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setitem(sys.modules, "vllm", None)
    with pytest.raises(MissingExtra):
        catalogue.writer(ModelSpec(name="local", backend="vllm", model="m"))
    assert os.environ == {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"}


def test_the_command_lines_defaults_yield_to_the_users_values(monkeypatch):
    monkeypatch.setattr(os, "environ", {"TRANSFORMERS_VERBOSITY": "debug"})
    environment.set_command_line_defaults()
    assert os.environ["TRANSFORMERS_VERBOSITY"] == "debug"
    assert os.environ["VLLM_LOGGING_STREAM"] == "ext://sys.stderr"
