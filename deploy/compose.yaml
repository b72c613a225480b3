# UNTESTED: this file has never been run. Put POSTGRES_PASSWORD (letters and digits), REPLAYPROOF_SECRET_KEY
# and REPLAYPROOF_PUBLIC_URL in deploy/.env, and run nginx on the host with nginx.conf.
name: replayproof

x-portal: &portal
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  # Reaps the processes that a restarted cluster of workers leaves behind.
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    database:
      condition: service_healthy
  # For the judge's variables, and any others.
  env_file: .env
  environment:
    REPLAYPROOF_DATABASE_URL: postgresql://replayproof:${POSTGRES_PASSWORD:?}@database/replayproof
    REPLAYPROOF_SECRET_KEY: ${REPLAYPROOF_SECRET_KEY:?}
    REPLAYPROOF_PUBLIC_URL: ${REPLAYPROOF_PUBLIC_URL:?}
    REPLAYPROOF_METRICS_TOKEN: ${REPLAYPROOF_METRICS_TOKEN:-}
    # The host's proxy arrives from Docker's gateway. The port is published on loopback only.
    FORWARDED_ALLOW_IPS: "*"

services:
  database:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: replayproof
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, replayproof]
      interval: 5s

  web:
    <<: *portal
    ports:
      - 127.0.0.1:8000:8000
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz')"]
      start_period: 60s

  worker:
    <<: *portal
    command: [worker]

volumes:
  database:
