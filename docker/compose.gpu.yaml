# Gives the worker vLLM and the machine's NVIDIA GPUs. The host needs the NVIDIA Container Toolkit.
services:
  worker:
    build:
      dockerfile: docker/gpu.Dockerfile
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]
    # NCCL's ranks talk through shared memory, which they pin. Docker's default is 64 MB.
    shm_size: 16gb
    ulimits:
      memlock: -1
