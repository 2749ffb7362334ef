# calwatch on PostgreSQL, scraped by Prometheus.
# These containers have never been run: the project's tests have no Docker engine.
#
# CALWATCH_SITE is a folder that user 10001 can write. Its calwatch.toml has
#     store = "${CALWATCH_STORE}"
# The password goes into a URL, so keep it to letters and digits.
# Put each other ${NAME} of calwatch.toml in a file .env beside this one. It needs Compose 2.24.
name: calwatch

services:
  calwatch:
    build:
      context: ../..
      dockerfile: config/deploy/Dockerfile
    env_file:
      - {path: .env, required: false}
    environment:
      # The names in docs/alerts.md may also come from the shell.
      SLACK_URL:
      HOOK_SECRET:
      CALWATCH_TOKEN: ${CALWATCH_TOKEN:?set it to a long random text}
      CALWATCH_READ_TOKEN: ${CALWATCH_READ_TOKEN:?set it to another long random text}
      CALWATCH_STORE: postgresql://calwatch:${POSTGRES_PASSWORD:?set it}@postgres/calwatch
    volumes:
      - ${CALWATCH_SITE:?set it to the folder of calwatch.toml}:/var/lib/calwatch
    ports: ["127.0.0.1:9470:9470"]
    init: true
    restart: unless-stopped
    depends_on:
      postgres: {condition: service_healthy}

  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: calwatch
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it}
    volumes: ["store:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=calwatch]
      interval: 5s
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v2.53.0
    configs:
      - {source: prometheus, target: /etc/prometheus/prometheus.yml}
    secrets: [token]
    volumes:
      - ../prometheus/rules.yml:/etc/prometheus/rules.yml:ro
      - metrics:/prometheus
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped

configs:
  prometheus:
    content: |
      # Add your Alertmanager under `alerting`, or the rules will page nobody.
      rule_files: [rules.yml]
      scrape_configs:
        - job_name: calwatch
          authorization: {credentials_file: /run/secrets/token}
          static_configs:
            - targets: ["calwatch:9470"]

secrets:
  token:
    environment: CALWATCH_READ_TOKEN

volumes:
  store:
  metrics:
