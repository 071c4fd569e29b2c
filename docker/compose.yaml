# A database with tsindex in it, and a worker that keeps its indexes and models current:
#     POSTGRES_PASSWORD=... docker compose --file docker/compose.yaml up
name: tsindex

x-image: &image
  build:
    context: ..
    dockerfile: docker/Dockerfile
  restart: unless-stopped

services:
  database:
    <<: *image
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password}
    ports:
      - 127.0.0.1:5432:5432
    shm_size: 256mb
    volumes:
      - data:/var/lib/postgresql
    healthcheck:
      # Over TCP, which opens only after the first start has installed tsindex.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=postgres]
      interval: 5s
      start_period: 5m

  # This runs once at each start, so that the worker never has the superuser's password.
  setup:
    <<: *image
    restart: "no"
    command: [tsindex-worker-role, /var/lib/tsindex-worker/pgpass]
    user: postgres
    environment:
      PGHOST: database
      PGUSER: postgres
      PGDATABASE: postgres
      PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password}
    volumes:
      - worker:/var/lib/tsindex-worker
    depends_on:
      database:
        condition: service_healthy

  worker:
    <<: *image
    command: [tsindex, serve]
    user: postgres
    environment:
      TSINDEX_DB: postgresql://tsindex_worker@database/postgres
      PGPASSFILE: /var/lib/tsindex-worker/pgpass
    volumes:
      - worker:/var/lib/tsindex-worker:ro
    stop_signal: SIGTERM
    depends_on:
      setup:
        condition: service_completed_successfully

volumes:
  data:
  worker:
