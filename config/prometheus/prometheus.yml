# Prometheus beside calwatch and Alertmanager on one machine.
global:
  scrape_interval: 30s
  evaluation_interval: 30s

rule_files:
  - rules.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["127.0.0.1:9093"]

scrape_configs:
  - job_name: calwatch  # the rules and the dashboard expect this name
    static_configs:
      - targets: ["127.0.0.1:9470"]  # list a standby too
    # The file holds CALWATCH_READ_TOKEN. Leave this out only for a daemon that has no token at all.
    authorization:
      credentials_file: calwatch-token
