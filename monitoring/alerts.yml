# Needs recording-rules.yml. docs/alerts.md has a runbook entry for each alert.
groups:
  - name: rocetap-fabric
    rules:
      - alert: RocetapHighNakRate
        expr: |
          point:rocetap_fnr:ratio_rate5m > 0.01
            unless point:rocetap_capture_coverage:ratio_rate5m < 0.99
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: '{{ $value | printf "%.3f" }} NAKs per message at {{ $labels.point }}'
          runbook: docs/alerts.md#rocetaphighnakrate
      # A fatal NAK on the wire is certain however much the mirror misses, so poor coverage does not suppress this alert.
      - alert: RocetapFatalNak
        expr: increase(rocetap_naks_total{kind!~"sequence|rnr"}[5m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "A QP failed with a NAK of kind {{ $labels.kind }} at {{ $labels.point }}"
          runbook: docs/alerts.md#rocetapfatalnak
      - alert: RocetapSilentLoss
        expr: |
          increase(rocetap_timeouts_total[5m]) >= 3
            unless point:rocetap_capture_coverage:ratio_rate5m < 0.99
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: '{{ $value | printf "%.0f" }} retransmission timeouts in 5 minutes at {{ $labels.point }}'
          runbook: docs/alerts.md#rocetapsilentloss
      - alert: RocetapCongestion
        expr: point:rocetap_ecn_marked:ratio_rate5m > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of packets carry an ECN mark at {{ $labels.point }}"
          runbook: docs/alerts.md#rocetapcongestion
      - alert: RocetapPauseStorm
        expr: rate(rocetap_pause_frames_total[5m]) > 1000
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: '{{ $value | printf "%.0f" }} pause frames a second at {{ $labels.point }}'
          runbook: docs/alerts.md#rocetappausestorm

  - name: rocetap-io
    rules:
      # Compared with the target's own history, because no fixed threshold suits both flash and disk.
      - alert: RocetapSlowIo
        expr: |
          target:rocetap_iol_seconds:mean5m / (
            sum_over_time(target:rocetap_iol_seconds_sum:rate5m[6h] offset 30m)
              / sum_over_time(target:rocetap_iol_seconds_count:rate5m[6h] offset 30m)
          ) > 3
            and target:rocetap_iol_seconds_count:rate5m >= 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: 'A {{ $labels.op }} on {{ $labels.target }} takes {{ $value | printf "%.1f" }} times as long as usual'
          runbook: docs/alerts.md#rocetapslowio
      # A completion that the mirror dropped looks abandoned.
      - alert: RocetapFailingIo
        expr: |
          sum without (vni, host, namespace, op) (increase(rocetap_io_errors_total[5m])) > 0
            or (
              sum without (vni, host, namespace, op) (increase(rocetap_io_abandoned_total[5m])) > 0
                unless ignoring (target) point:rocetap_capture_coverage:ratio_rate5m < 1
            )
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "I/Os to {{ $labels.target }} fail or never complete"
          runbook: docs/alerts.md#rocetapfailingio

  - name: rocetap-appliance
    rules:
      - alert: RocetapMirrorQuiet
        expr: rate(rocetap_roce_packets_total[5m]) + rate(rocetap_ignored_packets_total[5m]) == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "No RoCE packets reach {{ $labels.point }}"
          runbook: docs/alerts.md#rocetapmirrorquiet
      - alert: RocetapLinkDown
        expr: rocetap_port_link_up == 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "Port {{ $labels.port }} of {{ $labels.point }} has no link"
          runbook: docs/alerts.md#rocetaplinkdown
      - alert: RocetapPoorCoverage
        expr: point:rocetap_capture_coverage:ratio_rate5m < 0.99
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.point }} sees {{ $value | humanizePercentage }} of packets, so its loss alerts are suppressed"
          runbook: docs/alerts.md#rocetappoorcoverage
      - alert: RocetapDroppingPackets
        expr: |
          sum without (port, reason) (rate(rocetap_port_dropped_packets_total[5m])) > 0
            or sum without (port) (rate(rocetap_port_pool_empty_total[5m])) > 0
            or rate(rocetap_untracked_packets_total[5m]) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The appliance cannot keep up with {{ $labels.point }}"
          runbook: docs/alerts.md#rocetapdroppingpackets
      - alert: RocetapDroppingDetail
        expr: |
          sum without (point) (rate(rocetap_dropped_samples_total[5m])) > 0
            or sum without (kind) (rate(rocetap_dropped_records_total[5m])) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Per-pair figures or record files of {{ $labels.instance }} are incomplete"
          runbook: docs/alerts.md#rocetapdroppingdetail
      - alert: RocetapHistoryFailing
        expr: rocetap_history_failing == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot write its history"
          runbook: docs/alerts.md#rocetaphistoryfailing
      - alert: RocetapDown
        expr: up{job="rocetap"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes"
          runbook: docs/alerts.md#rocetapdown
