rule_files: [../deploy/alerts.yaml]
tests:
  - name: two replicas raise one alert, once it has lasted, and only a fault pages
    interval: 1m
    input_series:
      - { series: 'sourcekeep_verdict_reason{instance="a",tenant="t",store="notes",code="corrupt",cause="fault"}', values: 0x4 1x30 }
      - { series: 'sourcekeep_verdict_reason{instance="b",tenant="t",store="notes",code="corrupt",cause="fault"}', values: 0x4 1x30 }
      - { series: 'sourcekeep_verdict_reason{instance="a",tenant="t",store="facts",code="erased",cause="policy"}', values: 1x35 }
    alert_rule_test:
      - { eval_time: 10m, alertname: SourcekeepRecoveryUnavailable }
      - eval_time: 25m
        alertname: SourcekeepRecoveryUnavailable
        exp_alerts:
          - exp_labels: { severity: critical, tenant: t, store: notes, cause: fault }
            exp_annotations: { summary: "notes cannot be rebuilt. Next: sourcekeep recoverable notes" }
      - eval_time: 25m
        alertname: SourcekeepEvidenceDeleted
        exp_alerts:
          - exp_labels: { severity: warning, tenant: t, store: facts, cause: policy }
            exp_annotations: { summary: "Policy has taken evidence that facts needs. Next: sourcekeep recoverable facts" }
  - name: it is down only when no replica answers
    interval: 1m
    input_series:
      - { series: 'up{job="sourcekeep",instance="a"}', values: 0x20 }
      - { series: 'up{job="sourcekeep",instance="b"}', values: 1x10 0x10 }
    alert_rule_test:
      - { eval_time: 9m, alertname: SourcekeepDown }
      - eval_time: 15m
        alertname: SourcekeepDown
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "No replica can be scraped. Ask /readyz, and check the scraper's token." }
