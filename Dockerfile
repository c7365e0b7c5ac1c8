# Runs exported models, without torch. See "The small install" in docs/export.md.
FROM python:3.14-slim

# Rasterio's wheels need the system's expat.
RUN apt-get update && apt-get install -y --no-install-recommends libexpat1 && rm -rf /var/lib/apt/lists/*
RUN --mount=target=/source \
    pip install --no-cache-dir --no-compile --group /source/pyproject.toml:runtime \
    && pip install --no-cache-dir --no-deps /source

USER 1000
WORKDIR /data
EXPOSE 8000
ENTRYPOINT ["motes"]
