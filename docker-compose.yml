name: smearscope

x-confined: &confined
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  networks: [inside]
  logging:
    driver: local

x-smearscope: &smearscope
  <<: *confined
  build:
    context: .
    dockerfile: docker/Dockerfile
  init: true
  stop_grace_period: 75s
  environment:
    SMEARSCOPE_DATA_DIR: /data
    SMEARSCOPE_SECRETS_DIR: /secrets
  volumes: ["data:/data", "secrets:/secrets:ro"]
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_healthy}

x-after-secrets: &after-secrets
  make-secrets: {condition: service_completed_successfully}

services:
  api:
    <<: *smearscope
    command: [sh, /opt/smearscope/start_api.sh, --host, 0.0.0.0, --port, "8000"]
    ports: ["127.0.0.1:8000:8000"]
    # Only the API is reached from the host, and only it reaches a LIMS.
    networks: [inside, outside]
    healthcheck:
      test: [CMD, python, -c, "import socket; socket.create_connection(('127.0.0.1', 8000), 5)"]
      interval: 10s
      start_period: 60s

  worker:
    <<: *smearscope
    command: [smearscope, worker]
    healthcheck:
      test: [CMD, smearscope, worker, --check]
      interval: 60s
      start_period: 60s

  redis:
    <<: *confined
    image: redis:7.2-alpine
    user: redis
    # It holds only empty task messages, which the API republishes, so it needs no persistence.
    command: [redis-server, /secrets/redis.conf, --port, "6379", --save, "", --maxmemory-policy, noeviction]
    volumes: ["secrets:/secrets:ro"]
    depends_on: *after-secrets
    healthcheck:
      test: [CMD-SHELL, "REDISCLI_AUTH=$$(cat /secrets/redis_password) redis-cli -p 6379 ping | grep -q PONG"]
      interval: 5s

  postgres:
    <<: *confined
    image: postgres:17-alpine
    user: postgres
    environment:
      POSTGRES_USER: smearscope
      POSTGRES_PASSWORD_FILE: /secrets/postgres_password
    volumes: ["postgres:/var/lib/postgresql/data", "secrets:/secrets:ro"]
    depends_on: *after-secrets
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432", --username, smearscope]
      interval: 5s
      start_period: 60s

  make-secrets:
    <<: *smearscope
    command: [python, /opt/smearscope/make_secrets.py, /secrets, "postgres:5432", "redis:6379"]
    restart: "no"
    volumes: ["secrets:/secrets"]
    depends_on: {}

networks:
  inside: {internal: true}
  outside: {}

volumes:
  data: {}
  postgres: {}
  secrets: {}
