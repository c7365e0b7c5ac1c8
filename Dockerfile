# Runs exported models, without torch. See "The small install" in docs/export.md.
FROM python:3.14-slim

# Rasterio's wheels need the system's expat.
RUN apt-get update && apt-get install -y --no-install-recommends libexpat1 && rm -rf /var/lib/apt/lists/*
ARG PACKAGES=""
RUN --mount=target=/source PIP_NO_CACHE_DIR=1 sh /source/install-small.sh /opt/motes $PACKAGES

USER 1000
WORKDIR /data
EXPOSE 8000
ENTRYPOINT ["/opt/motes/bin/motes"]
