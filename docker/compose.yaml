# The dashboard, a CPU worker, PostgreSQL and Redis. docs/deployment.md says how to start them.
name: rollscope

x-rollscope: &rollscope
  build:
    context: ..
    dockerfile: docker/cpu.Dockerfile
    args:
      PACKAGES: ${PACKAGES:-}
  env_file:
    - path: .env
      required: false
  environment:
    DATABASE_URL: postgres://rollscope:${POSTGRES_PASSWORD:?write it in docker/.env, as docs/deployment.md shows}@postgres:5432/rollscope
    REDIS_URL: redis://:${REDIS_PASSWORD:?write it in docker/.env, as docs/deployment.md shows}@redis:6379/0
  volumes:
    - home:/var/lib/rollscope
    - cache:/home/rollscope/.cache # models and datasets from the hub, and compiled kernels
  init: true # reaps what a killed training process leaves
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

services:
  web:
    <<: *rollscope
    command: [rollscope, serve, --host, 0.0.0.0, --no-worker]
    ports:
      - 127.0.0.1:${WEB_PORT:-8000}:8000
    depends_on:
      postgres: {condition: service_healthy}
      redis: {condition: service_healthy}

  worker:
    <<: *rollscope
    command: [rollscope, worker]
    depends_on:
      web: {condition: service_healthy} # which has migrated the database
    healthcheck:
      test: [CMD, python, -m, workers.health]
      interval: 60s
      timeout: 30s
      start_period: 2m
    stop_grace_period: 2m # for its runs to end and return to the queue
    shm_size: 1gb

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: rollscope
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Over TCP: the server that sets up a new volume listens only on its socket, and is then stopped.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, rollscope]
      interval: 5s
      start_period: 1m
    stop_grace_period: 1m
    shm_size: 256mb
    restart: unless-stopped

  redis:
    image: redis:7
    # The queue is in the database, so Redis has nothing to keep.
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?}
    tmpfs: [/data]
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s
    restart: unless-stopped

volumes:
  home:
  cache:
  database:
