# The dashboard, and workers without a GPU. From the checkout: docker build -f docker/cpu.Dockerfile .
FROM debian:bookworm-slim

RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        bubblewrap ca-certificates python3-venv \
    && rm -rf /var/lib/apt/lists/*

ENV PATH=/opt/rollscope/bin:$PATH LANG=C.UTF-8 PYTHONUNBUFFERED=1 ROLLSCOPE_HOME=/var/lib/rollscope

# PyPI's torch brings several gigabytes of CUDA libraries, so the CPU build goes in first.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
COPY requirements.txt /src/
RUN python3 -m venv /opt/rollscope \
    && pip install --no-cache-dir --no-deps --index-url "$TORCH_INDEX" -c /src/requirements.txt torch \
    && pip install --no-cache-dir -r /src/requirements.txt

# More packages, such as "tensorboard wandb" or those that your plugins import.
ARG PACKAGES=""
COPY . /src/
RUN pip install --no-cache-dir -c /src/requirements.txt /src $PACKAGES && rm -r /src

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
