# A complete Prometheus configuration for one bank. List every server; workers need no entry.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: lastro # the rules look for this name
    authorization:
      credentials_file: metrics.key # an API key with the scope metrics:read
    static_configs:
      - targets: ["127.0.0.1:8000"]
