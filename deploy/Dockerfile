# From the checkout:  docker build -f deploy/Dockerfile -t jsvc .
# The wheels of torch and vLLM bring CUDA's libraries, and jsvc keeps vLLM off the kernels that need its compiler.
# The host's driver, 580 or newer, comes through NVIDIA's container toolkit.
FROM python:3.12-slim-bookworm

# Triton compiles kernels as they are first used, and KubeRay's health probes call wget.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ wget \
    && rm -rf /var/lib/apt/lists/*

ARG EXTRAS=vllm
RUN --mount=type=bind,target=/source,rw pip install --no-cache-dir "/source[${EXTRAS}]"

# Without that file in its home, Ray asks cloud metadata services who it is.
RUN useradd --create-home --uid 1000 jsvc && echo '{}' > /home/jsvc/ray_bootstrap_config.yaml
USER 1000
WORKDIR /home/jsvc
ENV RAY_USAGE_STATS_ENABLED=0 RAY_AUTH_MODE=token VLLM_NO_USAGE_STATS=1
# With the other caches, so that one volume keeps them all.
ENV TRITON_CACHE_DIR=/home/jsvc/.cache/triton CUDA_CACHE_PATH=/home/jsvc/.cache/cuda
CMD ["jsvc", "--help"]
