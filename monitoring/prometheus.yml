# A complete Prometheus config for a fleet of appliances. To add them to a Prometheus that you
# already run, copy `rule_files`, the job and its token.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - recording-rules.yml
  - alerts.yml

scrape_configs:
  - job_name: rocetap
    # The most that an appliance exports.
    sample_limit: 50000
    # Beside this file. Replace it by the appliances' /etc/rocetap/read-token; left empty, it suits those with none.
    authorization:
      credentials_file: rocetap-read-token
    # For appliances with TLS. The ca_file is their authority's certificate, unless the system trusts that.
    #scheme: https
    #tls_config:
    #  ca_file: rocetap-ca.pem
    # So that alerts link to https:// where that is scraped.
    relabel_configs:
      - { source_labels: [page_url, __scheme__, __address__], regex: ";https;(.+)", target_label: page_url, replacement: "https://$1" }
    static_configs:
      # An appliance listens on loopback unless its config or --listen says otherwise.
      - targets: ["127.0.0.1:9791"]
        labels:
          # The rules match hosts and targets across the appliances of one fabric.
          fabric: default
          # Says whether the points of these appliances are near the hosts or near the storage.
          # Leave it out where the appliances' own configs give each point its side.
          # side: compute

# Start that Alertmanager with alertmanager.yml.
alerting:
  alertmanagers:
    - static_configs:
        - targets: ["127.0.0.1:9093"]
