# PostgreSQL with PL/Python and the tsindex extension. From the top of the repository:
#     docker build --file docker/Dockerfile --tag tsindex .
FROM postgres:18-bookworm

RUN --mount=type=bind,target=/source /source/docker/build.sh && rm -rf /var/lib/apt/lists/*
ENV PATH=$PATH:/opt/tsindex/bin
COPY docker/first-start.sh /docker-entrypoint-initdb.d/10-tsindex.sh
COPY docker/worker-role.sh /opt/tsindex/bin/tsindex-worker-role
# A volume that is mounted here takes this owner and mode. It holds the worker's password.
RUN install --directory --owner=postgres --mode=700 /var/lib/tsindex-worker
