# Workers with NVIDIA GPUs, and vLLM. From the checkout: docker build -f docker/gpu.Dockerfile .
# Triton and FlashInfer compile kernels on first use, which takes nvcc, a C compiler and Python's headers.
FROM nvidia/cuda:13.0.2-devel-ubuntu24.04

RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        bubblewrap build-essential ca-certificates python3-dev python3-venv \
    && rm -rf /var/lib/apt/lists/*

ENV PATH=/opt/rollscope/bin:$PATH LANG=C.UTF-8 PYTHONUNBUFFERED=1 ROLLSCOPE_HOME=/var/lib/rollscope
ENV TRITON_CACHE_DIR=/home/rollscope/.cache/triton
# The base image's own prints a banner before each command's output.
ENTRYPOINT []

COPY requirements.txt requirements-vllm.txt /src/
RUN python3 -m venv /opt/rollscope \
    && pip install --no-cache-dir -r /src/requirements.txt -r /src/requirements-vllm.txt

# More packages, such as "tensorboard wandb" or those that your plugins import.
ARG PACKAGES=""
COPY . /src/
RUN pip install --no-cache-dir -c /src/requirements.txt -c /src/requirements-vllm.txt "/src[vllm]" $PACKAGES \
    && rm -r /src

# A new volume takes its owner from the folder that it covers. Both images have this uid, to share volumes.
RUN useradd --create-home --uid 10001 rollscope \
    && install -d -o rollscope -g rollscope -m 700 /var/lib/rollscope /home/rollscope/.cache
USER 10001
WORKDIR /home/rollscope
VOLUME /var/lib/rollscope /home/rollscope/.cache

EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=10s --start-period=5m \
    CMD ["python", "-c", "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:8000/health/')"]
CMD ["rollscope", "serve", "--host", "0.0.0.0"]
