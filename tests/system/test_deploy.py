"""The files in deploy/, each checked by its own tool. No image is built or run."""

import json
import os
import re
import subprocess
import tomllib
from urllib.parse import urlsplit

import kubernetes_validate
import yaml

from sourcekeep.api.settings import settings
from support.cluster import SOURCEKEEP
from support.outside import ROOT, need

DEPLOY = ROOT / "deploy"


def tool(program, *arguments, exit=0, **variables):
    environment = {"PATH": os.environ["PATH"], **variables}
    done = subprocess.run([need(program), *arguments], capture_output=True, text=True, env=environment, timeout=120)
    assert done.returncode == exit, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_the_compose_file_is_whole_and_has_no_default_secret():
    compose = ["--env-file", os.devnull, "-f", DEPLOY / "compose.yaml", "--profile", "gpu", "config", "--format=json"]
    assert "POSTGRES_PASSWORD" in tool("docker-compose", *compose, exit=1)
    services = json.loads(tool("docker-compose", *compose, POSTGRES_PASSWORD="given"))["services"]
    secrets = {
        value
        for each in services.values()
        for name, value in each.get("environment", {}).items()
        if re.search("PASS|TOKEN|KEY", name)
    }
    assert secrets == {"given", ""}
    assert {port["host_ip"] for each in services.values() for port in each.get("ports", [])} == {"127.0.0.1"}
    mounts = [mount for each in services.values() for mount in each.get("volumes", []) if mount["type"] == "bind"]
    assert mounts and all((ROOT / mount["source"]).is_file() for mount in mounts)
    assert services["vault"]["cap_add"] == ["IPC_LOCK"]
    named = settings.load(DEPLOY)
    urls = [named.database.url, named.vault.url, named.policy.opa_url, named.models["production"].url]
    assert {urlsplit(url).hostname for url in [*urls, f"//{named.temporal.address}"]} <= services.keys()


def test_the_manifests_fit_the_kubernetes_schemas_and_run_unprivileged():
    objects = list(yaml.safe_load_all(tool("kustomize", "build", DEPLOY / "kubernetes")))
    for each in objects:
        kubernetes_validate.validate(each, "1.34", strict=True)
    assert "Secret" not in {each["kind"] for each in objects}
    [settings_map] = [each["metadata"]["name"] for each in objects if each["kind"] == "ConfigMap"]
    pods = [each["spec"]["template"]["spec"] for each in objects if each["kind"] in ("Deployment", "Job")]
    assert sorted(pod["containers"][0]["args"][0] for pod in pods) == ["init", "serve", "worker"]
    for pod in pods:
        [container] = pod["containers"]
        assert pod["securityContext"]["runAsNonRoot"] and container["securityContext"]["readOnlyRootFilesystem"]
        assert {"name": settings_map} in [volume.get("configMap") for volume in pod["volumes"]]
    assert settings.load(DEPLOY / "kubernetes").temporal


def test_the_unit_verifies(tmp_path):
    unit = tmp_path / "sourcekeep@serve.service"
    unit.write_text((DEPLOY / "sourcekeep@.service").read_text().replace("/opt/sourcekeep/bin/sourcekeep", SOURCEKEEP))
    assert "sourcekeep@" not in tool("systemd-analyze", "verify", "--man=no", unit)


def test_the_alert_rules_fire_and_use_only_metrics_that_exist(built, client):
    tool("promtool", "check", "rules", DEPLOY / "alerts.yaml")
    tool("promtool", "test", "rules", ROOT / "tests" / "alerts_test.yaml")
    served = re.findall(r"^# TYPE (sourcekeep_\w+)", client("auditor").get("/metrics").text, re.MULTILINE)
    assert set() < set(re.findall(r"sourcekeep_\w+", (DEPLOY / "alerts.yaml").read_text())) <= set(served)


def test_the_image_gets_every_package_and_does_not_run_as_root():
    recipe, project = (DEPLOY / "Dockerfile").read_text(), tomllib.loads((ROOT / "pyproject.toml").read_text())
    copied = {name for line in re.findall(r"^COPY (\w.*) \S+$", recipe, re.MULTILINE) for name in line.split()}
    assert copied == set(re.findall(r"^!(.*)", (DEPLOY / "Dockerfile.dockerignore").read_text(), re.MULTILINE))
    assert set(project["tool"]["setuptools"]["package-dir"].values()) <= copied <= {p.name for p in ROOT.iterdir()}
    assert set(re.search(r"EXTRAS=(.*)", recipe)[1].split(",")) <= project["project"]["optional-dependencies"].keys()
    assert re.findall(r"^USER (.*)", recipe, re.MULTILINE) == ["10001:10001"]
