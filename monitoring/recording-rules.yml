# A ratio or quantile is absent, not 0, while there is nothing to compute it from.
groups:
  - name: rocetap-points
    rules:
      - record: point:rocetap_messages:rate5m
        expr: |
          sum without (op) (rate(rocetap_messages_total[5m]))
            + rate(rocetap_incomplete_messages_total[5m])
            + rate(rocetap_failed_messages_total[5m])
      - record: point:rocetap_fnr:ratio_rate5m
        expr: |
          sum without (kind) (rate(rocetap_naks_total{kind=~"sequence|rnr"}[5m]))
            / (point:rocetap_messages:rate5m > 0)
      - record: point:rocetap_capture_coverage:ratio_rate5m
        expr: |
          (rate(rocetap_roce_packets_total[5m]) > 0)
            / (rate(rocetap_roce_packets_total[5m]) + rate(rocetap_capture_lost_packets_total[5m]))
      - record: point:rocetap_ecn_marked:ratio_rate5m
        expr: rate(rocetap_ecn_marked_packets_total[5m]) / (rate(rocetap_roce_packets_total[5m]) > 0)
      - record: hop:rocetap_lost_packets:ratio_rate5m
        expr: rate(rocetap_hop_lost_packets_total[5m]) / (rate(rocetap_hop_packets_total[5m]) > 0)
      - record: fabric:rocetap_fnr:ratio_rate5m
        expr: |
          sum by (fabric) (rate(rocetap_naks_total{kind=~"sequence|rnr"}[5m]))
            / (sum by (fabric) (point:rocetap_messages:rate5m) > 0)
      # A pair none of whose messages has completed has no rocetap_pair_messages_total.
      - record: pair:rocetap_fnr:ratio_rate5m
        expr: |
          sum without (kind) (rate(rocetap_pair_naks_total{kind=~"sequence|rnr"}[5m]))
            / (
              (sum without (op) (rate(rocetap_pair_messages_total[5m])) or 0 * rocetap_pair_failed_messages_total)
                + rate(rocetap_pair_incomplete_messages_total[5m])
                + rate(rocetap_pair_failed_messages_total[5m])
              > 0
            )

  # By op and size: a quantile over messages of all sizes says more about the mix than about the fabric.
  - name: rocetap-quantiles
    rules:
      - record: point:rocetap_fct_seconds:p50_5m
        expr: histogram_quantile(0.5, rate(rocetap_fct_seconds_bucket[5m])) >= 0
      - record: point:rocetap_fct_seconds:p99_5m
        expr: histogram_quantile(0.99, rate(rocetap_fct_seconds_bucket[5m])) >= 0
      - record: point:rocetap_fet_bytes_per_second:p1_5m
        expr: histogram_quantile(0.01, rate(rocetap_fet_bytes_per_second_bucket[5m])) >= 0
      - record: point:rocetap_fet_bytes_per_second:p50_5m
        expr: histogram_quantile(0.5, rate(rocetap_fet_bytes_per_second_bucket[5m])) >= 0
      - record: point:rocetap_ack_latency_seconds:p99_5m
        expr: histogram_quantile(0.99, rate(rocetap_ack_latency_seconds_bucket[5m])) >= 0

  # What the members of a group sent, by the names of the moment. Means: a host has no histogram.
  - name: rocetap-groups
    rules:
      - record: nic:rocetap_goodput_bytes:rate5m
        expr: |
          rate(rocetap_host_goodput_bytes_total{direction="sent"}[5m])
            * on (job, instance, host) group_left (name, label, rail, switch, rack, job_name) rocetap_host_info
      - record: nic:rocetap_messages:rate5m
        expr: |
          rate(rocetap_host_messages_total{direction="sent"}[5m])
            * on (job, instance, host) group_left (name, label, rail, switch, rack, job_name) rocetap_host_info
      - record: nic:rocetap_naks:rate5m
        expr: |
          rate(rocetap_host_naks_total{direction="sent"}[5m])
            * on (job, instance, host) group_left (name, label, rail, switch, rack, job_name) rocetap_host_info
      - record: nic:rocetap_fct_seconds_sum:rate5m
        expr: |
          rate(rocetap_host_fct_seconds_sum{direction="sent"}[5m])
            * on (job, instance, host) group_left (name, label, rail, switch, rack, job_name) rocetap_host_info
      - record: nic:rocetap_fct_seconds_count:rate5m
        expr: |
          rate(rocetap_host_fct_seconds_count{direction="sent"}[5m])
            * on (job, instance, host) group_left (name, label, rail, switch, rack, job_name) rocetap_host_info
      - record: nic:rocetap_fet_bytes_per_second_sum:rate5m
        expr: |
          rate(rocetap_host_fet_bytes_per_second_sum{direction="sent"}[5m])
            * on (job, instance, host) group_left (name, label, rail, switch, rack, job_name) rocetap_host_info
      - record: nic:rocetap_fet_bytes_per_second_count:rate5m
        expr: |
          rate(rocetap_host_fet_bytes_per_second_count{direction="sent"}[5m])
            * on (job, instance, host) group_left (name, label, rail, switch, rack, job_name) rocetap_host_info

      - record: server:rocetap_goodput_bytes:rate5m
        expr: sum by (fabric, instance, point, name) (nic:rocetap_goodput_bytes:rate5m{name!=""})
      - record: server:rocetap_fnr:ratio_rate5m
        expr: |
          sum by (fabric, instance, point, name) (nic:rocetap_naks:rate5m{name!=""})
            / (sum by (fabric, instance, point, name) (nic:rocetap_messages:rate5m) > 0)
      - record: server:rocetap_fct_seconds:mean5m
        expr: |
          sum by (fabric, instance, point, name) (nic:rocetap_fct_seconds_sum:rate5m{name!=""})
            / (sum by (fabric, instance, point, name) (nic:rocetap_fct_seconds_count:rate5m) > 0)
      - record: server:rocetap_fet_bytes_per_second:mean5m
        expr: |
          sum by (fabric, instance, point, name) (nic:rocetap_fet_bytes_per_second_sum:rate5m{name!=""})
            / (sum by (fabric, instance, point, name) (nic:rocetap_fet_bytes_per_second_count:rate5m) > 0)

      - record: rail:rocetap_goodput_bytes:rate5m
        expr: sum by (fabric, instance, point, rail) (nic:rocetap_goodput_bytes:rate5m{rail!=""})
      - record: rail:rocetap_fnr:ratio_rate5m
        expr: |
          sum by (fabric, instance, point, rail) (nic:rocetap_naks:rate5m{rail!=""})
            / (sum by (fabric, instance, point, rail) (nic:rocetap_messages:rate5m) > 0)
      - record: rail:rocetap_fct_seconds:mean5m
        expr: |
          sum by (fabric, instance, point, rail) (nic:rocetap_fct_seconds_sum:rate5m{rail!=""})
            / (sum by (fabric, instance, point, rail) (nic:rocetap_fct_seconds_count:rate5m) > 0)
      - record: rail:rocetap_fet_bytes_per_second:mean5m
        expr: |
          sum by (fabric, instance, point, rail) (nic:rocetap_fet_bytes_per_second_sum:rate5m{rail!=""})
            / (sum by (fabric, instance, point, rail) (nic:rocetap_fet_bytes_per_second_count:rate5m) > 0)

      - record: job_name:rocetap_goodput_bytes:rate5m
        expr: sum by (fabric, instance, point, job_name) (nic:rocetap_goodput_bytes:rate5m{job_name!=""})
      - record: job_name:rocetap_fnr:ratio_rate5m
        expr: |
          sum by (fabric, instance, point, job_name) (nic:rocetap_naks:rate5m{job_name!=""})
            / (sum by (fabric, instance, point, job_name) (nic:rocetap_messages:rate5m) > 0)
      - record: job_name:rocetap_fct_seconds:mean5m
        expr: |
          sum by (fabric, instance, point, job_name) (nic:rocetap_fct_seconds_sum:rate5m{job_name!=""})
            / (sum by (fabric, instance, point, job_name) (nic:rocetap_fct_seconds_count:rate5m) > 0)
      - record: job_name:rocetap_fet_bytes_per_second:mean5m
        expr: |
          sum by (fabric, instance, point, job_name) (nic:rocetap_fet_bytes_per_second_sum:rate5m{job_name!=""})
            / (sum by (fabric, instance, point, job_name) (nic:rocetap_fet_bytes_per_second_count:rate5m) > 0)

  - name: rocetap-storage
    rules:
      - record: target:rocetap_iol_seconds:p99_5m
        expr: |
          histogram_quantile(0.99,
            sum without (host, namespace, segment) (rate(rocetap_io_latency_seconds_bucket{segment="iol"}[5m]))
          ) >= 0
      - record: target:rocetap_iol_seconds_sum:rate5m
        expr: sum without (host, namespace, segment) (rate(rocetap_io_latency_seconds_sum{segment="iol"}[5m]))
      - record: target:rocetap_iol_seconds_count:rate5m
        expr: sum without (host, namespace, segment) (rate(rocetap_io_latency_seconds_count{segment="iol"}[5m]))
      - record: target:rocetap_iol_seconds:mean5m
        expr: target:rocetap_iol_seconds_sum:rate5m / (target:rocetap_iol_seconds_count:rate5m > 0)

      # increase() misses what a series is born with, so a new one counts in full. But where an appliance ran
      # unscraped, a series that is new to Prometheus may hold the errors of weeks.
      - record: instance:rocetap_unscraped_past:info
        expr: group by (job, instance) (rocetap_uptime_seconds > 360 unless max_over_time(up[5m] offset 5m) == 1)
      - record: target:rocetap_io_errors:increase5m
        expr: |
          sum without (vni, host, namespace, op) (
            (
              rocetap_io_errors_total{kind=""}
                unless last_over_time(rocetap_io_errors_total{kind=""}[5m] offset 5m)
                unless on (job, instance) instance:rocetap_unscraped_past:info
            ) or increase(rocetap_io_errors_total{kind=""}[5m])
          )
      - record: target:rocetap_io_abandoned:increase5m
        expr: |
          sum without (vni, host, namespace, op) (
            (
              rocetap_io_abandoned_total
                unless last_over_time(rocetap_io_abandoned_total[5m] offset 5m)
                unless on (job, instance) instance:rocetap_unscraped_past:info
            ) or increase(rocetap_io_abandoned_total[5m])
          )

      # The mean of the differences is the difference of the means, so two appliances need neither a
      # common clock nor each other's I/Os. They do need to see the same I/Os.
      - record: point:rocetap_side:info
        expr: group by (job, instance, point, side) (rocetap_point_info{side=~"compute|storage"})
      - record: side:rocetap_iol_seconds:mean5m
        expr: |
          sum by (fabric, side, vni, host, target, protocol, op) (
            rate(rocetap_io_latency_seconds_sum{segment="iol"}[5m])
              * on (job, instance, point) group_left (side) point:rocetap_side:info
          ) / (
            sum by (fabric, side, vni, host, target, protocol, op) (
              rate(rocetap_io_latency_seconds_count{segment="iol"}[5m])
                * on (job, instance, point) group_left (side) point:rocetap_side:info
            ) > 0
          )
      - record: path:rocetap_io_rtt_seconds:mean5m
        expr: |
          side:rocetap_iol_seconds:mean5m{side="compute", op=~"read|write"}
            - ignoring (side) side:rocetap_iol_seconds:mean5m{side="storage"}

      # For replayed captures, whose counters are already flat at the first scrape. It is absent unless
      # the two sides have counted the same number of I/Os, to within 1%: after one appliance restarts,
      # their totals cover different times.
      - record: side:rocetap_iol_seconds_count:sum
        expr: |
          sum by (fabric, side, vni, host, target, protocol, op) (
            rocetap_io_latency_seconds_count{segment="iol"}
              * on (job, instance, point) group_left (side) point:rocetap_side:info
          )
      - record: side:rocetap_iol_seconds:mean
        expr: |
          sum by (fabric, side, vni, host, target, protocol, op) (
            rocetap_io_latency_seconds_sum{segment="iol"}
              * on (job, instance, point) group_left (side) point:rocetap_side:info
          ) / (side:rocetap_iol_seconds_count:sum > 0)
      - record: path:rocetap_io_rtt_seconds:mean
        expr: |
          (
            side:rocetap_iol_seconds:mean{side="compute", op=~"read|write"}
              - ignoring (side) side:rocetap_iol_seconds:mean{side="storage"}
          ) and abs(
            side:rocetap_iol_seconds_count:sum{side="compute"}
              / ignoring (side) side:rocetap_iol_seconds_count:sum{side="storage"} - 1
          ) <= 0.01
