# Three nodes on one PostgreSQL. Set POSTGRES_PASSWORD and WAKEFUL_TOKEN, each from `openssl rand -hex 32`, then:
# WAKEFUL_HOME=/path/to/home docker compose -f deploy/compose.postgres.yaml up -d
name: wakeful-cluster

x-node: &node
  build:
    context: ..
    dockerfile: deploy/Dockerfile
    args:
      UID: ${WAKEFUL_UID:-1000} # The owner of the home.
  restart: unless-stopped
  init: true
  # Steps in flight get up to 60 seconds to end.
  stop_grace_period: 90s
  depends_on:
    postgres:
      condition: service_healthy
  environment:
    TZ: ${TZ:-UTC}
    WAKEFUL_DATABASE: postgresql://wakeful:${POSTGRES_PASSWORD:?set it to a long random value}@postgres/wakeful
    # One token for all, so that any node honours a login or an approval link.
    WAKEFUL_TOKEN: ${WAKEFUL_TOKEN:?set it to a long random value}
  volumes:
    - type: bind
      source: ${WAKEFUL_HOME:-~/.wakeful}
      target: /data
    - /data/state # Each node has its own.
  read_only: true
  tmpfs:
    - /tmp:exec
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  pids_limit: 4096

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: wakeful
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to a long random value}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=wakeful]
      interval: 5s
      retries: 12

  node1:
    <<: *node
    ports: ["127.0.0.1:8750:8750"]
  node2:
    <<: *node
    ports: ["127.0.0.1:8751:8750"]
  node3:
    <<: *node
    ports: ["127.0.0.1:8752:8750"]

volumes:
  postgres:
