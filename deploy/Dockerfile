# From the repository's root: docker build -f deploy/Dockerfile -t sourcekeep .
FROM python:3.11-slim-bookworm AS build
# Add transformers to run writers in the container itself.
ARG EXTRAS=postgres,vault,aws,oidc,opa,temporal,pgvector,qdrant
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY sdk sdk
COPY policy policy
COPY ledger ledger
COPY repair repair
COPY api api
RUN python -m venv /opt/sourcekeep \
    && /opt/sourcekeep/bin/pip install --no-cache-dir -c constraints.txt ".[${EXTRAS}]"

FROM python:3.11-slim-bookworm
# regopy, the embedded policy engine, links to libatomic.
RUN apt-get update \
    && apt-get install -y --no-install-recommends libatomic1 \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 sourcekeep \
    && useradd --uid 10001 --gid 10001 --no-create-home --home-dir /var/cache/sourcekeep sourcekeep \
    && install -d -o 10001 -g 10001 -m 0700 /var/lib/sourcekeep /var/lib/sourcekeep-keys /var/cache/sourcekeep
COPY --from=build /opt/sourcekeep /opt/sourcekeep
ENV PATH=/opt/sourcekeep/bin:$PATH \
    SOURCEKEEP_HOME=/var/lib/sourcekeep \
    SOURCEKEEP_KEYS=/var/lib/sourcekeep-keys \
    HF_HOME=/var/cache/sourcekeep \
    HF_HUB_DISABLE_TELEMETRY=1
USER 10001:10001
WORKDIR /var/lib/sourcekeep
EXPOSE 8750
ENTRYPOINT ["sourcekeep"]
CMD ["serve", "--host", "0.0.0.0"]
