# The build context is a folder that holds the wheel:
#   uv build --wheel && docker build -f cluster/Dockerfile -t prpd-batch:0.2.0 dist
# For GPUs add --build-arg TORCH_BACKEND=cu130, or whichever CUDA your driver supports.
FROM python:3.12-slim
ARG TORCH_BACKEND=cpu

# KubeRay probes its pods with wget, and submits jobs through the server in ray[default].
RUN apt-get update \
    && apt-get install -y --no-install-recommends wget \
    && rm -rf /var/lib/apt/lists/* \
    && pip install --no-cache-dir uv \
    && useradd --create-home --uid 1000 prpd \
    && install -d -o prpd /site
COPY prpd_batch-*.whl /wheels/
RUN uv pip install --system --no-cache --compile-bytecode --torch-backend "$TORCH_BACKEND" \
    /wheels/*.whl "ray[default]"

ENV RAY_USAGE_STATS_ENABLED=0
# Where GKE mounts the GPU driver.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
USER 1000
WORKDIR /site
CMD ["prpd-batch", "run", "nightly"]
