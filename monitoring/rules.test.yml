# promtool test rules rules.test.yml
# Each case has a point or target that must fire beside others that must not.
rule_files: [recording-rules.yml, alerts.yml]
evaluation_interval: 1m
group_eval_order: [rocetap-points, rocetap-quantiles, rocetap-storage, rocetap-findings, rocetap-fabric, rocetap-io, rocetap-appliance]

tests:
  - name: a finding is one alert at once, whose summary follows it
    interval: 1m
    input_series:
      - { series: 'rocetap_finding_raised{instance="a:1", finding="f1", severity="warning", point="pod 1&2", kind="silent_loss", culprit="gpu-1"}', values: _ 1+0x3 stale }
      - { series: 'rocetap_finding_info{instance="a:1", finding="f1", severity="warning", point="pod 1&2", kind="silent_loss", culprit="gpu-1"}', values: _ 1 stale }
      - { series: 'rocetap_finding_info{instance="a:1", finding="f1", severity="warning", point="pod 1&2", kind="bad_path", culprit="rail 3", job_name="llm"}', values: _ _ 1+0x2 stale }
      - { series: 'up{instance="a:1"}', values: 1+0x6 }
      - { series: 'rocetap_uptime_seconds{instance="a:1"}', values: 0+9x6 }
    alert_rule_test:
      - { alertname: RocetapFinding, eval_time: 0m }
      - alertname: RocetapFinding
        eval_time: 1m
        exp_alerts:
          - exp_labels: { instance: "a:1", finding: f1, severity: warning, point: pod 1&2, kind: silent_loss, culprit: gpu-1 }
            exp_annotations:
              summary: silent_loss at gpu-1
              link: http://a:1/#finding=f1&point=pod+1%262
              runbook: docs/alerts.md#rocetapfinding
      - alertname: RocetapFinding
        eval_time: 4m
        exp_alerts:
          - exp_labels: { instance: "a:1", finding: f1, severity: warning, point: pod 1&2, kind: silent_loss, culprit: gpu-1 }
            exp_annotations:
              summary: bad_path at rail 3, in job llm
              link: http://a:1/#finding=f1&point=pod+1%262
              runbook: docs/alerts.md#rocetapfinding
      - { alertname: RocetapFinding, eval_time: 5m }

  - name: an appliance that dies does not resolve its findings until it has had time to find them again
    interval: 1m
    input_series:
      - { series: 'rocetap_finding_raised{instance="a", page_url="https://tap.example", finding="f1", severity="critical", point="p", kind="incast", culprit="gpu-1"}', values: 1 1 stale }
      - { series: 'up{instance="a"}', values: 1 1 0+0x17 1 1 }
      - { series: 'rocetap_uptime_seconds{instance="a"}', values: 900 960 stale _x17 5 65 }
    alert_rule_test:
      - alertname: RocetapFinding
        eval_time: 20m
        exp_alerts:
          - exp_labels: { instance: a, page_url: "https://tap.example", finding: f1, severity: critical, point: p, kind: incast, culprit: gpu-1 }
            exp_annotations:
              summary: incast at gpu-1
              link: https://tap.example/#finding=f1&point=p
              runbook: docs/alerts.md#rocetapfinding
      - { alertname: RocetapFinding, eval_time: 21m }

  - name: a warning outlasts the start of its critical alert, and no other
    interval: 1m
    input_series:
      - { series: 'rocetap_finding_raised{instance="a", finding="f1", severity="warning"}', values: 1 1 stale }
      - { series: 'rocetap_finding_raised{instance="a", finding="f1", severity="critical"}', values: _ _ 1 1 }
      - { series: 'rocetap_finding_raised{instance="a", finding="f2", severity="warning"}', values: 1 1 stale }
    promql_expr_test:
      - { expr: count by (finding) (ALERTS), eval_time: 2m, exp_samples: [{ labels: '{finding="f1"}', value: 2 }] }
      - { expr: count by (severity) (ALERTS), eval_time: 3m, exp_samples: [{ labels: '{severity="critical"}', value: 1 }] }

  - name: an appliance that leaves the targets keeps its findings for five minutes
    interval: 1m
    input_series:
      - { series: 'rocetap_finding_raised{instance="a", finding="f1", severity="critical", point="p", kind="incast", culprit="gpu-1"}', values: 1 1 stale 1 stale }
      - { series: 'up{instance="a"}', values: 1 1 stale 1 stale }
    alert_rule_test:
      - alertname: RocetapFinding
        eval_time: 2m
        exp_alerts: &still_firing
          - exp_labels: { instance: a, finding: f1, severity: critical, point: p, kind: incast, culprit: gpu-1 }
            exp_annotations:
              summary: incast at gpu-1
              link: http://a/#finding=f1&point=p
              runbook: docs/alerts.md#rocetapfinding
      - { alertname: RocetapFinding, eval_time: 7m, exp_alerts: *still_firing }
      - { alertname: RocetapFinding, eval_time: 9m }

  - name: findings that have no room
    interval: 1m
    input_series:
      - { series: 'rocetap_findings_omitted{instance="a", severity="critical"}', values: 0 7 0+0x5 }
      - { series: 'rocetap_findings_omitted{instance="a", severity="warning"}', values: 0+0x7 }
    alert_rule_test:
      - alertname: RocetapFindingsOmitted
        eval_time: 1m
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations:
              summary: a has 7 more critical findings than it has room to alert on
              runbook: docs/alerts.md#rocetapfindingsomitted
      - { alertname: RocetapFindingsOmitted, eval_time: 5m }

  - name: counters do not repeat a finding, even while their rates outlast it
    interval: 1m
    input_series:
      - { series: 'rocetap_finding_info{instance="a", point="p", kind="packet_loss"}', values: 1+0x60 1+0x20 stale }
      - { series: 'rocetap_finding_info{instance="a", point="p", kind="incast"}', values: 1+0x60 1+0x20 stale }
      - { series: 'rocetap_finding_info{instance="a", point="p", kind="pfc_storm"}', values: 1+0x60 1+0x20 stale }
      - { series: 'rocetap_finding_info{instance="a", point="p", kind="io_error"}', values: 1+0x60 1+0x20 stale }
      - { series: 'rocetap_finding_info{instance="a", point="p", kind="slow_storage"}', values: 1+0x60 1+0x20 stale }
      - { series: 'rocetap_finding_info{instance="a", point="holes", kind="capture_loss"}', values: 1+0x60 1+0x20 stale }
      - { series: 'rocetap_naks_total{instance="a", point="p", kind="sequence"}', values: 0+100x80 8000+0x19 }
      - { series: 'rocetap_timeouts_total{instance="a", point="p"}', values: 0+100x80 8000+0x19 }
      - { series: 'rocetap_ecn_marked_packets_total{instance="a", point="p"}', values: 0+5000x80 400000+0x19 }
      - { series: 'rocetap_pause_frames_total{instance="a", point="p"}', values: 0+900000x80 72000000+0x19 }
      - { series: 'rocetap_io_errors_total{instance="a", point="p", target="t"}', values: 0+100x80 8000+0x19 }
      - { series: 'rocetap_messages_total{instance="a", point="p"}', values: 0+100x100 }
      - { series: 'rocetap_incomplete_messages_total{instance="a", point="p"}', values: 0+0x100 }
      - { series: 'rocetap_failed_messages_total{instance="a", point="p"}', values: 0+0x100 }
      - { series: 'rocetap_roce_packets_total{instance="a", point="p"}', values: 0+9000x100 }
      - { series: 'rocetap_io_latency_seconds_count{instance="a", point="p", segment="iol", target="t"}', values: 0+1000x100 }
      - { series: 'rocetap_io_latency_seconds_sum{instance="a", point="p", segment="iol", target="t"}', values: 0+1x60 69+9x19 241+1x19 }
      - { series: 'rocetap_hop_packets_total{instance="a", from="p", to="q"}', values: 0+9000x100 }
      - { series: 'rocetap_hop_lost_packets_total{instance="a", from="p", to="q"}', values: 0+100x80 8000+0x19 }
      - { series: 'rocetap_roce_packets_total{instance="a", point="holes"}', values: 0+9000x100 }
      - { series: 'rocetap_capture_lost_packets_total{instance="a", point="holes"}', values: 0+1000x80 80000+0x19 }
    promql_expr_test:
      - { expr: "count_over_time(ALERTS[100m])", eval_time: 100m }

  - name: loss alerts fire, except where coverage is poor
    interval: 1m
    input_series:
      - { series: 'rocetap_messages_total{point="lossy", op="write"}', values: 0+540x20 }
      - { series: 'rocetap_incomplete_messages_total{point="lossy"}', values: 0+30x20 }
      - { series: 'rocetap_failed_messages_total{point="lossy"}', values: 0+30x20 }
      - { series: 'rocetap_naks_total{point="lossy", kind="sequence"}', values: 0+45x20 }
      - { series: 'rocetap_naks_total{point="lossy", kind="rnr"}', values: 0+30x20 }
      - { series: 'rocetap_timeouts_total{point="lossy"}', values: 0+2x20 }
      - { series: 'rocetap_roce_packets_total{point="lossy"}', values: 0+9000x20 }
      - { series: 'rocetap_capture_lost_packets_total{point="lossy"}', values: 0+0x20 }

      - { series: 'rocetap_messages_total{point="holes", op="write"}', values: 0+600x20 }
      - { series: 'rocetap_incomplete_messages_total{point="holes"}', values: 0+0x20 }
      - { series: 'rocetap_failed_messages_total{point="holes"}', values: 0+0x20 }
      - { series: 'rocetap_naks_total{point="holes", kind="sequence"}', values: 0+150x20 }
      - { series: 'rocetap_timeouts_total{point="holes"}', values: 0+2x20 }
      - { series: 'rocetap_roce_packets_total{point="holes"}', values: 0+9000x20 }
      - { series: 'rocetap_capture_lost_packets_total{point="holes"}', values: 0+1000x20 }

      - { series: 'rocetap_messages_total{point="sound", op="write"}', values: 0+61440x20 }
      - { series: 'rocetap_incomplete_messages_total{point="sound"}', values: 0+0x20 }
      - { series: 'rocetap_failed_messages_total{point="sound"}', values: 0+0x20 }
      - { series: 'rocetap_naks_total{point="sound", kind="sequence"}', values: 0+60x20 }
      - { series: 'rocetap_timeouts_total{point="sound"}', values: 0+0x10 1+0x10 }
      - { series: 'rocetap_roce_packets_total{point="sound"}', values: 0+90000x20 }
      - { series: 'rocetap_capture_lost_packets_total{point="sound"}', values: 0+9x20 }
    promql_expr_test:
      - expr: point:rocetap_fnr:ratio_rate5m
        eval_time: 15m
        exp_samples:
          - { labels: 'point:rocetap_fnr:ratio_rate5m{point="lossy"}', value: 0.125 }
          - { labels: 'point:rocetap_fnr:ratio_rate5m{point="holes"}', value: 0.25 }
          - { labels: 'point:rocetap_fnr:ratio_rate5m{point="sound"}', value: 0.0009765625 }
    alert_rule_test:
      - { alertname: RocetapHighNakRate, eval_time: 3m }
      - alertname: RocetapHighNakRate
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, point: lossy }
            exp_annotations:
              summary: 0.125 NAKs per message at lossy
              runbook: docs/alerts.md#rocetaphighnakrate
      - alertname: RocetapSilentLoss
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, point: lossy }
            exp_annotations:
              summary: 10 retransmission timeouts in 5 minutes at lossy
              runbook: docs/alerts.md#rocetapsilentloss
      - alertname: RocetapPoorCoverage
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, point: holes }
            exp_annotations:
              summary: holes sees 90% of packets, so its counts are too low
              runbook: docs/alerts.md#rocetappoorcoverage

  - name: a pair has an FNR even if no message of it completes
    interval: 1m
    input_series:
      - { series: 'rocetap_pair_naks_total{src="a", kind="rnr"}', values: 0+480x10 }
      - { series: 'rocetap_pair_incomplete_messages_total{src="a"}', values: 0+0x10 }
      - { series: 'rocetap_pair_failed_messages_total{src="a"}', values: 0+60x10 }
    promql_expr_test:
      - expr: pair:rocetap_fnr:ratio_rate5m
        eval_time: 10m
        exp_samples:
          - { labels: 'pair:rocetap_fnr:ratio_rate5m{src="a"}', value: 8 }

  - name: a lossy hop fires, but not a few losses or a tiny share
    interval: 1m
    input_series:
      - { series: 'rocetap_hop_packets_total{from="leaf", to="lossy"}', values: 0+10000x10 }
      - { series: 'rocetap_hop_lost_packets_total{from="leaf", to="lossy"}', values: 0+100x10 }
      - { series: 'rocetap_hop_packets_total{from="leaf", to="few"}', values: 0+10000x10 }
      - { series: 'rocetap_hop_lost_packets_total{from="leaf", to="few"}', values: 0+1x10 }
      - { series: 'rocetap_hop_packets_total{from="leaf", to="huge"}', values: 0+100000000x10 }
      - { series: 'rocetap_hop_lost_packets_total{from="leaf", to="huge"}', values: 0+100x10 }
    alert_rule_test:
      - alertname: RocetapHopLoss
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, from: leaf, to: lossy }
            exp_annotations:
              summary: 1% of packets are lost between leaf and lossy
              runbook: docs/alerts.md#rocetaphoploss

  - name: congestion and pauses
    interval: 1m
    input_series:
      - { series: 'rocetap_roce_packets_total{point="hot"}', values: 0+6000x20 }
      - { series: 'rocetap_ecn_marked_packets_total{point="hot"}', values: 0+1200x20 }
      - { series: 'rocetap_pause_frames_total{point="hot"}', values: 0+120000x20 }
      - { series: 'rocetap_roce_packets_total{point="warm"}', values: 0+6000x20 }
      - { series: 'rocetap_ecn_marked_packets_total{point="warm"}', values: 0+60x20 }
      - { series: 'rocetap_pause_frames_total{point="warm"}', values: 0+600x20 }
    alert_rule_test:
      - alertname: RocetapCongestion
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, point: hot }
            exp_annotations:
              summary: 20% of packets carry an ECN mark at hot
              runbook: docs/alerts.md#rocetapcongestion
      - alertname: RocetapPauseStorm
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: critical, point: hot }
            exp_annotations:
              summary: 2000 pause frames a second at hot
              runbook: docs/alerts.md#rocetappausestorm

  - name: a target that slows down fires, and one that was always slow does not
    interval: 1m
    input_series:
      - { series: 'rocetap_io_latency_seconds_count{segment="iol", host="h", target="flash", op="read"}', values: 0+1000x90 }
      - { series: 'rocetap_io_latency_seconds_sum{segment="iol", host="h", target="flash", op="read"}', values: 0+1x60 65+5x29 }
      - { series: 'rocetap_io_latency_seconds_count{segment="iol", host="h", target="disk", op="read"}', values: 0+1000x90 }
      - { series: 'rocetap_io_latency_seconds_sum{segment="iol", host="h", target="disk", op="read"}', values: 0+20x90 }
    alert_rule_test:
      - { alertname: RocetapSlowIo, eval_time: 55m }
      - alertname: RocetapSlowIo
        eval_time: 80m
        exp_alerts:
          - exp_labels: { severity: warning, target: flash, op: read }
            exp_annotations:
              summary: A read on flash takes 5.0 times as long as usual
              runbook: docs/alerts.md#rocetapslowio

  - name: abandoned I/Os fire where they are more than the mirror can have hidden
    interval: 1m
    input_series:
      - { series: 'rocetap_roce_packets_total{point="poor"}', values: 0+9000x10 }
      - { series: 'rocetap_capture_lost_packets_total{point="poor"}', values: 0+1000x10 }
      - { series: 'rocetap_io_errors_total{point="poor", host="h", target="erring"}', values: 0+1x10 }
      - { series: 'rocetap_io_abandoned_total{point="poor", host="h", target="unsure"}', values: 0+9x10 }

      - { series: 'rocetap_roce_packets_total{point="holes"}', values: 0+9999x10 }
      - { series: 'rocetap_capture_lost_packets_total{point="holes"}', values: 0+1x10 }
      - { series: 'rocetap_io_abandoned_total{point="holes", host="h", target="stuck", protocol="nfs"}', values: 0+1x10 }
      - { series: 'rocetap_io_latency_seconds_count{point="holes", host="h", target="stuck", protocol="nfs", segment="iol"}', values: 0+100x10 }
      - { series: 'rocetap_io_abandoned_total{point="holes", host="h", target="busy", protocol="nfs"}', values: 0+1x10 }
      - { series: 'rocetap_io_latency_seconds_count{point="holes", host="h", target="busy", protocol="nfs", segment="iol"}', values: 0+10000x10 }
      - { series: 'rocetap_io_abandoned_total{point="holes", host="h", target="once"}', values: 0+0x4 1+0x5 }

      - { series: 'rocetap_roce_packets_total{point="sound"}', values: 0+9000x10 }
      - { series: 'rocetap_capture_lost_packets_total{point="sound"}', values: 0+0x10 }
      - { series: 'rocetap_io_abandoned_total{point="sound", host="h", target="once"}', values: 0+0x4 1+0x5 }
      - { series: 'rocetap_io_abandoned_total{point="sound", host="h", target="well"}', values: 0+0x10 }
    alert_rule_test:
      - alertname: RocetapFailingIo
        eval_time: 8m
        exp_alerts:
          - exp_labels: { severity: critical, point: poor, target: erring }
            exp_annotations:
              summary: I/Os to erring fail or never complete
              runbook: docs/alerts.md#rocetapfailingio
          - exp_labels: { severity: critical, point: holes, protocol: nfs, target: stuck }
            exp_annotations:
              summary: I/Os to stuck fail or never complete
              runbook: docs/alerts.md#rocetapfailingio
          - exp_labels: { severity: critical, point: sound, target: once }
            exp_annotations:
              summary: I/Os to once fail or never complete
              runbook: docs/alerts.md#rocetapfailingio

  - name: errors that a series is born with fire, unless they are routine or may be old
    interval: 1m
    input_series:
      - { series: 'up{instance="watched"}', values: 1+0x20 }
      - { series: 'rocetap_uptime_seconds{instance="watched"}', values: 9000+60x20 }
      - { series: 'rocetap_io_errors_total{instance="watched", target="born"}', values: _x10 500+0x10 }
      - { series: 'rocetap_io_abandoned_total{instance="watched", target="stuck"}', values: _x10 500+0x10 }
      - { series: 'rocetap_io_errors_total{instance="watched", target="past"}', values: 500+0x20 }
      - { series: 'rocetap_io_errors_total{instance="watched", target="busy", kind="routine"}', values: _x10 500+500x10 }

      - { series: 'up{instance="started"}', values: 0+0x9 1+0x10 }
      - { series: 'rocetap_uptime_seconds{instance="started"}', values: _x10 10+60x10 }
      - { series: 'rocetap_io_errors_total{instance="started", target="born"}', values: _x10 500+0x10 }

      - { series: 'up{instance="added"}', values: _x10 1+0x10 }
      - { series: 'rocetap_uptime_seconds{instance="added"}', values: _x10 9000+60x10 }
      - { series: 'rocetap_io_errors_total{instance="added", target="past"}', values: _x10 500+0x10 }
      - { series: 'rocetap_io_errors_total{instance="added", target="erring"}', values: _x10 500+1x3 503+0x6 }
    alert_rule_test:
      - { alertname: RocetapFailingIo, eval_time: 3m }
      - alertname: RocetapFailingIo
        eval_time: 13m
        exp_alerts:
          - exp_labels: { severity: critical, instance: watched, target: born }
            exp_annotations:
              summary: I/Os to born fail or never complete
              runbook: docs/alerts.md#rocetapfailingio
          - exp_labels: { severity: critical, instance: watched, target: stuck }
            exp_annotations:
              summary: I/Os to stuck fail or never complete
              runbook: docs/alerts.md#rocetapfailingio
          - exp_labels: { severity: critical, instance: started, target: born }
            exp_annotations:
              summary: I/Os to born fail or never complete
              runbook: docs/alerts.md#rocetapfailingio
          - exp_labels: { severity: critical, instance: added, target: erring }
            exp_annotations:
              summary: I/Os to erring fail or never complete
              runbook: docs/alerts.md#rocetapfailingio
      - { alertname: RocetapFailingIo, eval_time: 19m }

  - name: a mirror goes quiet, but ignored traffic is not silence
    interval: 1m
    input_series:
      - { series: 'rocetap_roce_packets_total{point="quiet"}', values: 0+100x5 500+0x25 }
      - { series: 'rocetap_ignored_packets_total{point="quiet"}', values: 0+0x30 }
      - { series: 'rocetap_roce_packets_total{point="filtered"}', values: 0+0x30 }
      - { series: 'rocetap_ignored_packets_total{point="filtered"}', values: 0+100x30 }
      - { series: 'rocetap_port_link_up{point="quiet", port="p0"}', values: 1+0x5 0+0x25 }
      - { series: 'rocetap_port_link_up{point="filtered", port="p1"}', values: 1+0x30 }
    alert_rule_test:
      - { alertname: RocetapMirrorQuiet, eval_time: 12m }
      - alertname: RocetapMirrorQuiet
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: warning, point: quiet }
            exp_annotations:
              summary: No RoCE packets reach quiet
              runbook: docs/alerts.md#rocetapmirrorquiet
      - alertname: RocetapLinkDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: { severity: warning, point: quiet, port: p0 }
            exp_annotations:
              summary: Port p0 of quiet has no link
              runbook: docs/alerts.md#rocetaplinkdown

  - name: the appliance's own faults
    interval: 1m
    input_series:
      - { series: 'rocetap_port_dropped_packets_total{point="nic", port="p0", reason="missed"}', values: 0+50x10 }
      - { series: 'rocetap_port_pool_empty_total{point="pool", port="p1"}', values: 0+50x10 }
      - { series: 'rocetap_untracked_packets_total{point="table"}', values: 0+50x10 }
      - { series: 'rocetap_port_dropped_packets_total{point="past", port="p2", reason="missed"}', values: 50+0x10 }
      - { series: 'rocetap_dropped_samples_total{instance="a", point="x"}', values: 0+50x10 }
      - { series: 'rocetap_dropped_records_total{instance="b", kind="messages"}', values: 0+50x10 }
      - { series: 'rocetap_dropped_records_total{instance="c", kind="messages"}', values: 0+0x10 }
      - { series: 'up{job="rocetap", instance="a"}', values: 1+0x10 }
      - { series: 'up{job="rocetap", instance="d"}', values: 1+0x4 0+0x5 }
    alert_rule_test:
      - alertname: RocetapDroppingPackets
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, point: nic }
            exp_annotations:
              summary: The appliance cannot keep up with nic
              runbook: docs/alerts.md#rocetapdroppingpackets
          - exp_labels: { severity: warning, point: pool }
            exp_annotations:
              summary: The appliance cannot keep up with pool
              runbook: docs/alerts.md#rocetapdroppingpackets
          - exp_labels: { severity: warning, point: table }
            exp_annotations:
              summary: The appliance cannot keep up with table
              runbook: docs/alerts.md#rocetapdroppingpackets
      - alertname: RocetapDroppingDetail
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: Per-pair figures or record files of a are incomplete
              runbook: docs/alerts.md#rocetapdroppingdetail
          - exp_labels: { severity: warning, instance: b }
            exp_annotations:
              summary: Per-pair figures or record files of b are incomplete
              runbook: docs/alerts.md#rocetapdroppingdetail
      - alertname: RocetapDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, job: rocetap, instance: d }
            exp_annotations:
              summary: d does not answer scrapes
              runbook: docs/alerts.md#rocetapdown

  - name: a history that stays unwritten
    interval: 1m
    input_series:
      - { series: 'rocetap_history_failing{instance="full"}', values: 1+0x10 }
      - { series: 'rocetap_history_failing{instance="mended"}', values: 1+0x6 0+0x3 }
    alert_rule_test:
      - alertname: RocetapHistoryFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, instance: full }
            exp_annotations:
              summary: full cannot write its history
              runbook: docs/alerts.md#rocetaphistoryfailing

  - name: a names file that stays broken
    interval: 1m
    input_series:
      - { series: 'rocetap_names_stale{instance="broken"}', values: 1+0x10 }
      - { series: 'rocetap_names_stale{instance="mended"}', values: 1+0x6 0+0x3 }
    alert_rule_test:
      - alertname: RocetapNamesStale
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, instance: broken }
            exp_annotations:
              summary: broken cannot take up its names file, so findings carry old names and jobs
              runbook: docs/alerts.md#rocetapnamesstale

  - name: RTT across two appliances, of which one has counted for longer
    interval: 1m
    input_series:
      - { series: 'rocetap_point_info{instance="a", point="p", side="compute"}', values: 1+0x10 }
      - { series: 'rocetap_point_info{instance="b", point="p", side="storage"}', values: 1+0x10 }
      - { series: 'rocetap_io_latency_seconds_count{instance="a", point="p", segment="iol", host="h", target="t", op="read"}', values: 90000+960x10 }
      - { series: 'rocetap_io_latency_seconds_sum{instance="a", point="p", segment="iol", host="h", target="t", op="read"}', values: 50+180x10 }
      - { series: 'rocetap_io_latency_seconds_count{instance="b", point="p", segment="iol", host="h", target="t", op="read"}', values: 0+960x10 }
      - { series: 'rocetap_io_latency_seconds_sum{instance="b", point="p", segment="iol", host="h", target="t", op="read"}', values: 0+120x10 }
    promql_expr_test:
      - expr: path:rocetap_io_rtt_seconds:mean5m
        eval_time: 10m
        exp_samples:
          - { labels: 'path:rocetap_io_rtt_seconds:mean5m{host="h", target="t", op="read"}', value: 0.0625 }
      - { expr: "path:rocetap_io_rtt_seconds:mean", eval_time: 10m }

  - name: groups sum what their members sent, and weigh means by messages
    interval: 1m
    input_series:
      - { series: 'rocetap_host_info{host="a", name="gpu", rail="0", job_name="llm"}', values: 1+0x10 }
      - { series: 'rocetap_host_info{host="b", name="gpu", rail="0", job_name="llm"}', values: 1+0x10 }
      - { series: 'rocetap_host_info{host="c", rack="r1"}', values: 1+0x10 }
      - { series: 'rocetap_host_goodput_bytes_total{host="c", direction="sent"}', values: 0+60x10 }
      - { series: 'rocetap_host_goodput_bytes_total{host="a", direction="received"}', values: 0+60x10 }
      - { series: 'rocetap_host_goodput_bytes_total{host="a", direction="sent"}', values: 0+960x10 }
      - { series: 'rocetap_host_goodput_bytes_total{host="b", direction="sent"}', values: 0+1920x10 }
      - { series: 'rocetap_host_messages_total{host="a", direction="sent"}', values: 0+60x10 }
      - { series: 'rocetap_host_messages_total{host="b", direction="sent"}', values: 0+180x10 }
      - { series: 'rocetap_host_naks_total{host="a", direction="sent"}', values: 0+60x10 }
      - { series: 'rocetap_host_naks_total{host="b", direction="sent"}', values: 0+0x10 }
      - { series: 'rocetap_host_fct_seconds_sum{host="a", direction="sent"}', values: 0+60x10 }
      - { series: 'rocetap_host_fct_seconds_sum{host="b", direction="sent"}', values: 0+60x10 }
      - { series: 'rocetap_host_fct_seconds_count{host="a", direction="sent"}', values: 0+60x10 }
      - { series: 'rocetap_host_fct_seconds_count{host="b", direction="sent"}', values: 0+180x10 }
      - { series: 'rocetap_host_fet_bytes_per_second_sum{host="a", direction="sent"}', values: 0+240x10 }
      - { series: 'rocetap_host_fet_bytes_per_second_sum{host="b", direction="sent"}', values: 0+240x10 }
      - { series: 'rocetap_host_fet_bytes_per_second_count{host="a", direction="sent"}', values: 0+60x10 }
      - { series: 'rocetap_host_fet_bytes_per_second_count{host="b", direction="sent"}', values: 0+180x10 }
    promql_expr_test:
      - expr: '{__name__=~"(server|rail|job_name):rocetap_goodput_bytes:rate5m"}'
        eval_time: 10m
        exp_samples:
          - { labels: 'server:rocetap_goodput_bytes:rate5m{name="gpu"}', value: 48 }
          - { labels: 'rail:rocetap_goodput_bytes:rate5m{rail="0"}', value: 48 }
          - { labels: 'job_name:rocetap_goodput_bytes:rate5m{job_name="llm"}', value: 48 }
      - expr: '{__name__=~"(server|rail|job_name):rocetap_fnr:ratio_rate5m"}'
        eval_time: 10m
        exp_samples:
          - { labels: 'server:rocetap_fnr:ratio_rate5m{name="gpu"}', value: 0.25 }
          - { labels: 'rail:rocetap_fnr:ratio_rate5m{rail="0"}', value: 0.25 }
          - { labels: 'job_name:rocetap_fnr:ratio_rate5m{job_name="llm"}', value: 0.25 }
      - expr: '{__name__=~"(server|rail|job_name):rocetap_fct_seconds:mean5m"}'
        eval_time: 10m
        exp_samples:
          - { labels: 'server:rocetap_fct_seconds:mean5m{name="gpu"}', value: 0.5 }
          - { labels: 'rail:rocetap_fct_seconds:mean5m{rail="0"}', value: 0.5 }
          - { labels: 'job_name:rocetap_fct_seconds:mean5m{job_name="llm"}', value: 0.5 }
      - expr: '{__name__=~"(server|rail|job_name):rocetap_fet_bytes_per_second:mean5m"}'
        eval_time: 10m
        exp_samples:
          - { labels: 'server:rocetap_fet_bytes_per_second:mean5m{name="gpu"}', value: 2 }
          - { labels: 'rail:rocetap_fet_bytes_per_second:mean5m{rail="0"}', value: 2 }
          - { labels: 'job_name:rocetap_fet_bytes_per_second:mean5m{job_name="llm"}', value: 2 }
