# Needs recording-rules.yml. docs/alerts.md has a runbook entry for each alert.
groups:
  - name: rocetap-findings
    # Part of the minute from a fault to its notification.
    interval: 5s
    rules:
      # An appliance that is down, or has just restarted, has not said that its findings are over. Nor has one
      # that service discovery has lost for a moment.
      - record: finding:rocetap_finding_raised:held
        expr: |
          rocetap_finding_raised or (
            finding:rocetap_finding_raised:held and on (job, instance) (
              up == 0
                or (last_over_time(up[5m]) unless up)
                or (rocetap_uptime_seconds < 60 and resets(rocetap_uptime_seconds[1h]) > 0)
            )
          )
      - alert: RocetapFinding
        # An alert outlasts the start of its successor, or its end could reach a receiver first, as an all-clear.
        # A warning that turns critical waits until Prometheus would have sent a lost alert again.
        expr: |
          last_over_time(finding:rocetap_finding_raised:held[12s]) or (
            last_over_time(finding:rocetap_finding_raised:held[75s])
              and on (job, instance, finding) finding:rocetap_finding_raised:held
          )
        annotations:
          # The labels are those that it was raised with. This says what it is now.
          summary: >-
            {{ $now := $labels }}
            {{- range printf "rocetap_finding_info{instance=%q, finding=%q}" $labels.instance $labels.finding | query }}
            {{- $now = .Labels }}
            {{- end }}
            {{- $now.kind }} at {{ $now.culprit }}{{ with $now.job_name }}, in job {{ . }}{{ end }}
          link: >-
            {{ or $labels.page_url (print "http://" $labels.instance) -}}
            /#finding={{ $labels.finding }}&point={{ $labels.point | urlquery }}
          runbook: docs/alerts.md#rocetapfinding
      - alert: RocetapFindingsOmitted
        expr: max_over_time(rocetap_findings_omitted[2m]) > 0
        annotations:
          summary: "{{ $labels.instance }} has {{ $value }} more {{ $labels.severity }} findings than it has room to alert on"
          runbook: docs/alerts.md#rocetapfindingsomitted

  # These and the I/O alerts catch what stays below the findings' thresholds. So that one fault is one alert,
  # each keeps quiet while its appliance has a finding that explains it.
  - name: rocetap-fabric
    rules:
      - alert: RocetapHighNakRate
        expr: |
          point:rocetap_fnr:ratio_rate5m > 0.01
            unless point:rocetap_capture_coverage:ratio_rate5m < 0.99
            unless on (job, instance) last_over_time(rocetap_finding_info{kind=~"packet_loss|silent_loss|bad_path|black_hole|mtu_mismatch|incast|in_network_congestion|receiver_not_ready"}[5m])
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: '{{ $value | printf "%.3f" }} NAKs per message at {{ $labels.point }}'
          runbook: docs/alerts.md#rocetaphighnakrate
      - alert: RocetapSilentLoss
        expr: |
          increase(rocetap_timeouts_total[5m]) >= 3
            unless point:rocetap_capture_coverage:ratio_rate5m < 0.99
            unless on (job, instance) last_over_time(rocetap_finding_info{kind=~"packet_loss|silent_loss|bad_path|black_hole|mtu_mismatch|incast|in_network_congestion|receiver_not_ready|fatal_nak|pfc_storm"}[5m])
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: '{{ $value | printf "%.0f" }} retransmission timeouts in 5 minutes at {{ $labels.point }}'
          runbook: docs/alerts.md#rocetapsilentloss
      # A hop's losses leave out what its mirrors missed, so poor coverage does not suppress this alert.
      - alert: RocetapHopLoss
        expr: |
          hop:rocetap_lost_packets:ratio_rate5m >= 0.00001
            and increase(rocetap_hop_lost_packets_total[5m]) >= 10
            unless on (job, instance) last_over_time(rocetap_finding_info{kind=~"packet_loss|silent_loss|bad_path|black_hole|mtu_mismatch|incast|in_network_congestion"}[5m])
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of packets are lost between {{ $labels.from }} and {{ $labels.to }}"
          runbook: docs/alerts.md#rocetaphoploss
      - alert: RocetapCongestion
        expr: |
          point:rocetap_ecn_marked:ratio_rate5m > 0.05
            unless on (job, instance) last_over_time(rocetap_finding_info{kind=~"incast|in_network_congestion"}[5m])
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of packets carry an ECN mark at {{ $labels.point }}"
          runbook: docs/alerts.md#rocetapcongestion
      - alert: RocetapPauseStorm
        expr: |
          rate(rocetap_pause_frames_total[5m]) > 1000
            unless on (job, instance) last_over_time(rocetap_finding_info{kind="pfc_storm"}[5m])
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
            unless on (job, instance) last_over_time(rocetap_finding_info{kind=~"slow_storage|slow_compute|slow_network"}[5m])
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: 'A {{ $labels.op }} on {{ $labels.target }} takes {{ $value | printf "%.1f" }} times as long as usual'
          runbook: docs/alerts.md#rocetapslowio
      # A completion that the mirror dropped can look abandoned, so there must be well more than its misses explain.
      - alert: RocetapFailingIo
        expr: |
          (
            target:rocetap_io_errors:increase5m > 0 or (
              target:rocetap_io_abandoned:increase5m > 0
                unless on (job, instance, point) point:rocetap_capture_coverage:ratio_rate5m < 0.99
                unless (
                  target:rocetap_io_abandoned:increase5m < 3
                    and on (job, instance, point) point:rocetap_capture_coverage:ratio_rate5m < 1
                )
                unless target:rocetap_io_abandoned:increase5m <= 3 * (
                  sum without (vni, host, namespace, op, segment) (increase(rocetap_io_latency_seconds_count{segment="iol"}[5m]))
                    * on (job, instance, point) group_left () (1 - point:rocetap_capture_coverage:ratio_rate5m)
                )
            )
          )
            unless on (job, instance, point) last_over_time(rocetap_finding_info{kind=~"io_error|io_hang|connection_failed|black_hole|mtu_mismatch|fatal_nak"}[5m])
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
        expr: |
          point:rocetap_capture_coverage:ratio_rate5m < 0.99
            unless on (job, instance, point) last_over_time(rocetap_finding_info{kind="capture_loss"}[5m])
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.point }} sees {{ $value | humanizePercentage }} of packets, so its counts are too low"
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
      - alert: RocetapNamesStale
        expr: rocetap_names_stale == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot take up its names file, so findings carry old names and jobs"
          runbook: docs/alerts.md#rocetapnamesstale
      - alert: RocetapDown
        expr: up{job="rocetap"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes"
          runbook: docs/alerts.md#rocetapdown
