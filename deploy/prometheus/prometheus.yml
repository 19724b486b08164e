# An example: add the job and the rule file to your own Prometheus, or run this file as it is.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: edged  # alerts.yml looks for this name
    static_configs:
      # One entry for each board, with the address of the daemon's HTTP listener.
      - targets: ["127.0.0.1:8051"]
        labels:
          instance: this-board  # what alerts and the dashboard call it
    # For daemons with credentials: copies of the files that `edged credentials` made.
    # scheme: https
    # tls_config: {ca_file: certificate.pem}
    # authorization: {credentials_file: token}
