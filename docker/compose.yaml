# PostgreSQL, a Ray head, a GPU worker and the dashboard, on one machine. See docs/operations.md.
name: tunesmith

x-unprivileged: &unprivileged
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-tunesmith: &tunesmith
  <<: *unprivileged
  image: tunesmith
  pull_policy: never  # it is built here; any in a registry would be a stranger's

x-ray-node: &ray-node
  <<: *tunesmith
  shm_size: 8gb  # for Ray's object store; Docker gives 64 MB
  environment: &token
    RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?set it in docker/.env}

x-gpus: &gpus
  resources:
    reservations:
      devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

services:
  postgres:
    <<: *unprivileged
    image: postgres:17
    user: postgres
    restart: unless-stopped
    shm_size: 1gb
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in docker/.env}
      TUNER_PASSWORD: ${TUNER_PASSWORD:?set it in docker/.env}
      READER_PASSWORD: ${READER_PASSWORD:?set it in docker/.env}
    ports: ["${POSTGRES_ADDRESS:-127.0.0.1}:5432:5432"]
    volumes:
      - database:/var/lib/postgresql/data
      - ./roles.sql:/docker-entrypoint-initdb.d/roles.sql:ro
    healthcheck:
      # Over TCP, which opens only after the roles are made.
      test: [CMD, pg_isready, --host=127.0.0.1]
      interval: 5s
      start_period: 60s

  head:
    <<: *ray-node
    restart: unless-stopped
    command: ray start --head --port=6379 --num-cpus=0 --block
    healthcheck:
      test: [CMD, ray, health-check, --address=head:6379]
      interval: 10s
      start_period: 60s

  worker:
    <<: *ray-node
    restart: unless-stopped
    command: ray start --address=head:6379 --block
    deploy: *gpus
    depends_on:
      head: {condition: service_healthy}

  dashboard:
    <<: *tunesmith
    restart: unless-stopped
    command: tunesmith dashboard --host 0.0.0.0 --port 8050
    environment:
      TUNESMITH_DB: postgresql://reader@postgres/tunesmith
      PGPASSWORD: ${READER_PASSWORD:?set it in docker/.env}
    ports: ["${DASHBOARD_ADDRESS:-127.0.0.1}:8050:8050"]
    depends_on:
      postgres: {condition: service_healthy}

  # docker compose run --rm tune [OPTIONS] SCRIPT [ARGS]
  tune:
    <<: *ray-node
    profiles: [job]
    # Ray's drivers must be on a node, so this joins as one that takes no work.
    entrypoint:
      - tini
      - --
      - sh
      - -c
      - >-
        ray start --address=head:6379 --num-cpus=0 --num-gpus=0 >/dev/null
        && exec tunesmith tune --ray auto "$$@"
      - tune
    command: --pending --watch
    environment:
      <<: *token
      TUNESMITH_DB: postgresql://tuner@postgres/tunesmith
      PGPASSWORD: ${TUNER_PASSWORD:?set it in docker/.env}
    working_dir: /scripts
    volumes: ["${SCRIPTS:-../examples}:/scripts:ro"]
    deploy: *gpus  # the script runs here
    depends_on:
      postgres: {condition: service_healthy}
      worker: {condition: service_started}

volumes:
  database:
