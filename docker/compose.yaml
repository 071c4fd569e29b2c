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

  refresh:
    <<: *image
    command: [tsindex, refresh, --every, 1min]
    user: postgres
    environment:
      TSINDEX_DB: postgresql://postgres@database/postgres
      PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password}
    stop_signal: SIGTERM
    depends_on:
      database:
        condition: service_healthy

volumes:
  data:
