# A whole configuration for a Prometheus on the guard's machine. Or add these entries to your own.
rule_files:
  - a2a-guard.rules.yml

scrape_configs:
  - job_name: a2a-guard # the rule A2AGuardDown looks for this name
    scrape_interval: 15s
    static_configs:
      - targets: ["127.0.0.1:9901"]
    # If the guard has metrics.token or metrics.token_file:
    # authorization:
    #   credentials_file: /etc/prometheus/a2a-guard.token
