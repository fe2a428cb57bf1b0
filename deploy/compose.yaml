# One node on SQLite: WAKEFUL_HOME=/path/to/home docker compose -f deploy/compose.yaml up -d
name: wakeful

services:
  wakeful:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      args:
        UID: ${WAKEFUL_UID:-1000} # The owner of the home.
    image: wakeful
    restart: unless-stopped
    init: true
    # Steps in flight get up to 60 seconds to end.
    stop_grace_period: 90s
    environment:
      TZ: ${TZ:-UTC}
    ports:
      - 127.0.0.1:8750:8750
    volumes:
      - type: bind
        source: ${WAKEFUL_HOME:-~/.wakeful}
        target: /data
      # SQLite needs locks and shared memory, which the shared folders of Docker Desktop lack.
      - state:/data/state
    read_only: true
    tmpfs:
      - /tmp:exec
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    pids_limit: 4096

volumes:
  state:
