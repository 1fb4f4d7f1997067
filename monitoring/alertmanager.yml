# A complete Alertmanager config. Replace the two webhooks with your own receivers.
# To add it to an Alertmanager that you already run, copy the inner routes and the inhibit rule.
route:
  receiver: team
  group_by: [alertname, fabric, instance]
  routes:
    - matchers: ['alertname="RocetapFinding"']
      # Without `instance`, so that a fault that several appliances see is one notification.
      group_by: [alertname, fabric, culprit]
      # Longer than the scrape interval, so that each of them has been scraped.
      group_wait: 20s
      group_interval: 30s
      # The team gets every severity, so that a warning that turns critical does not look resolved.
      routes: &by_severity
        - { matchers: ['severity="critical"'], receiver: pager, continue: true }
        - { receiver: team }
    - matchers: ['alertname=~"Rocetap.*"']
      routes: *by_severity

inhibit_rules:
  # When a finding turns critical, its warning ends. That is no news.
  - source_matchers: ['alertname="RocetapFinding"', 'severity="critical"']
    target_matchers: ['alertname="RocetapFinding"', 'severity="warning"']
    equal: [instance, finding]

receivers:
  - name: team
    webhook_configs:
      - url: http://127.0.0.1:5001/team
  - name: pager
    webhook_configs:
      - url: http://127.0.0.1:5001/pager
