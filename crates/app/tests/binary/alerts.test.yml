# For `promtool test rules`. Samples are a minute apart.
rule_files: [../../../../docs/alerts.yml]
tests:
  - name: one of two networks loses its only instance, and the other one of two replicas
    interval: 1m
    input_series:
      - { series: 'prism_owner{job="p", instance="a", network="base"}', values: 1x10 stale }
      - { series: 'prism_owner{job="p", instance="b", network="gnosis"}', values: 1x10 stale }
      - { series: 'prism_owner{job="p", instance="c", network="gnosis"}', values: 0x10 1x20 }
    alert_rule_test:
      - { eval_time: 12m, alertname: PrismDown, exp_alerts: [] }
      - eval_time: 15m
        alertname: PrismDown
        exp_alerts:
          - exp_labels: { severity: page, job: p, network: base }
            exp_annotations: { summary: No prism answers for base }
  - name: prism has never answered
    interval: 1m
    input_series: []
    alert_rule_test:
      - eval_time: 5m
        alertname: PrismDown
        exp_alerts:
          - exp_labels: { severity: page }
            exp_annotations: { summary: No prism answers for any network }
