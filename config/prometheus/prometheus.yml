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
    # A daemon that listens off loopback wants its token:
    # authorization:
    #   credentials_file: /etc/prometheus/calwatch-token
