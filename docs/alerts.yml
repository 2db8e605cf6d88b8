groups:
  - name: prism
    rules:
      # A prism that is down has no metrics, so this looks for those that have gone.
      # After you remove a network, silence it for six hours.
      - alert: PrismDown
        expr: |
          (group by (job, network) (last_over_time(prism_owner[6h])) unless group by (job, network) (prism_owner))
          or on () absent(prism_owner)
        for: 2m
        labels: { severity: page }
        annotations:
          summary: "No prism answers for {{ or $labels.network \"any network\" }}"
      - alert: PrismHalted
        expr: prism_halted == 1
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.network }} has halted; `prism status` says what resolves it"
      - alert: PrismStalled
        expr: prism_seconds_since_progress > 300
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.network }} has stored nothing for five minutes"
      - alert: PrismFallingBehind
        expr: prism_lag_blocks > 100 and deriv(prism_lag_blocks[10m]) > 0
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.network }} is {{ $value }} blocks behind, and losing ground"
      - alert: PrismFinalityStalled
        expr: changes(prism_finalized_block[1h]) == 0
        for: 1h
        labels: { severity: ticket }
        annotations:
          summary: "Nothing on {{ $labels.network }} has become final for two hours"
      - alert: PrismStreamFailing
        expr: rate(prism_stream_failures_total[2m]) > 0
        for: 10m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.stream }} can't deliver {{ $labels.network }}"
      - alert: PrismExportFailing
        expr: rate(prism_export_failures_total[2m]) > 0
        for: 30m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.export }} can't write {{ $labels.network }}, so nothing more is pruned"
      - alert: PrismDeadLetters
        expr: max by (network, stream) (prism_stream_dead_letters) > 0
        for: 1h
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.stream }} has skipped messages of {{ $labels.network }}; `prism resend` sends them"
      - alert: PrismDerivedTableFailing
        expr: max by (network, table) (prism_derived_failing) == 1
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "The table {{ $labels.table }} has stopped on {{ $labels.network }}; `prism status` says why"
      - alert: PrismEndpointFailing
        expr: rate(prism_rpc_errors_total[5m]) / rate(prism_rpc_request_duration_seconds_count[5m]) > 0.2
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: "A fifth of the requests to {{ $labels.endpoint }} fail"
      - alert: PrismReorgCascade
        expr: increase(prism_reorg_cascade_total[15m]) > 0
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.network }} forked again before its last reorg was repaired"
