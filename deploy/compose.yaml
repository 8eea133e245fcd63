# Two API replicas and two workers on one machine. Vault is set up by hand first: see docs/deployment.md.
name: sourcekeep

x-sourcekeep: &sourcekeep
  image: sourcekeep
  pull_policy: never
  environment:
    PGPASSWORD: ${POSTGRES_PASSWORD:?put POSTGRES_PASSWORD in deploy/.env}
    # Empty until Vault is set up. Sourcekeep does not start without it.
    VAULT_TOKEN: ${SOURCEKEEP_VAULT_TOKEN:-}
  volumes:
    - ./sourcekeep.toml:/var/lib/sourcekeep/sourcekeep.toml:ro
    - models:/var/cache/sourcekeep
  tmpfs:
    - /tmp
    - /var/lib/sourcekeep:uid=10001,gid=10001,mode=0700
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  networks: [default, backend]
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    init: { condition: service_completed_successfully }
    opa: { condition: service_started }
    temporal: { condition: service_healthy }

x-api: &api
  <<: *sourcekeep
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8750/readyz', timeout=8)"]
    interval: 10s
    timeout: 10s
    start_period: 30s

services:
  init:
    <<: *sourcekeep
    build: { context: .., dockerfile: deploy/Dockerfile }
    command: [init]
    restart: "no"
    depends_on:
      postgres: { condition: service_healthy }
      vault: { condition: service_healthy }

  api-1:
    <<: *api
    ports: ["127.0.0.1:8750:8750"]

  api-2:
    <<: *api
    ports: ["127.0.0.1:8751:8750"]

  worker:
    <<: *sourcekeep
    command: [worker]
    deploy: { replicas: 2 }

  postgres:
    image: postgres:18
    environment:
      POSTGRES_USER: sourcekeep
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?put POSTGRES_PASSWORD in deploy/.env}
    volumes: ["postgres:/var/lib/postgresql"]
    networks: [backend]
    restart: unless-stopped
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, sourcekeep]
      interval: 5s

  opa:
    image: openpolicyagent/opa:1.17.0
    command: [run, --server, --addr, "0.0.0.0:8181", --skip-version-check, --log-level, error]
    networks: [backend]
    restart: unless-stopped

  vault:
    image: hashicorp/vault:2.0.1
    command: [server]
    cap_add: [IPC_LOCK] # The image's program does not start without it, even with disable_mlock.
    environment:
      VAULT_ADDR: http://127.0.0.1:8200
      SKIP_SETCAP: "true"
      SKIP_CHOWN: "true"
      CHECKPOINT_DISABLE: "1"
    volumes:
      - ./vault.hcl:/vault/config/vault.hcl:ro
      - ./vault-policy.hcl:/vault/sourcekeep-policy.hcl:ro
      - vault:/vault/file
    networks: [backend]
    restart: unless-stopped
    healthcheck:
      test: [CMD, vault, status] # fails while it is sealed
      interval: 5s

  # Temporal's single-process server. Jobs live in PostgreSQL, and a workflow that Temporal loses is started again.
  temporal:
    image: temporalio/temporal:1.7.0
    command:
      - server
      - start-dev
      - --headless
      - --ip=0.0.0.0
      - --db-filename=/home/temporal/temporal.db
      - --dynamic-config-value=frontend.enableServerVersionCheck=false
    volumes: ["temporal:/home/temporal"]
    networks: [backend]
    restart: unless-stopped
    healthcheck:
      test: [CMD, temporal, operator, namespace, describe, --namespace, default]
      interval: 5s

  vllm:
    profiles: [gpu]
    image: vllm/vllm-openai:v0.11.0
    command: [--model, Qwen/Qwen2.5-7B-Instruct]
    environment:
      VLLM_NO_USAGE_STATS: "1"
      HF_HUB_DISABLE_TELEMETRY: "1"
    volumes: ["vllm:/root/.cache/huggingface"]
    shm_size: 4gb
    restart: unless-stopped
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]

networks:
  # OPA and Temporal take orders from whoever reaches them.
  backend: { internal: true }

volumes:
  postgres:
  vault:
  temporal:
  models:
  vllm:
