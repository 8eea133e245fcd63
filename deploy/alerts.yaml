# Prometheus rules, for a scrape job named sourcekeep. Replicas report the same ledger, so each rule takes the maximum.
# Page on the severity critical alone. Only a fault has it: what policy deletes is a warning, and so is a lack of proof.
groups:
  - name: sourcekeep
    rules:
      - alert: SourcekeepDown
        expr: absent(up{job="sourcekeep"} == 1)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No replica can be scraped. Ask /readyz, and check the scraper's token.
      - alert: SourcekeepReplicaDown
        expr: up{job="sourcekeep"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped. Ask its /readyz."
      - alert: SourcekeepRecoveryUnavailable
        expr: max by (tenant, store, cause) (sourcekeep_verdict_reason{cause="fault"}) == 1
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.store }} cannot be rebuilt. Next: sourcekeep recoverable {{ $labels.store }}"
      - alert: SourcekeepEvidenceDeleted
        expr: max by (tenant, store, cause) (sourcekeep_verdict_reason{cause="policy"}) == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Policy has taken evidence that {{ $labels.store }} needs. Next: sourcekeep recoverable {{ $labels.store }}"
      - alert: SourcekeepRecoveryUnproven
        expr: max by (tenant, store, cause) (sourcekeep_verdict_reason{cause="proof"}) == 1
        for: 6h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.store }} has no fresh proof. Next: sourcekeep drill {{ $labels.store }}"
      - alert: SourcekeepDrillFailed
        expr: max by (tenant, store) (sourcekeep_drill_failed) == 1
        labels: { severity: warning }
        annotations:
          summary: "The last drill of {{ $labels.store }} failed. Next: sourcekeep recoverable {{ $labels.store }}"
      - alert: SourcekeepDrillOverdue
        expr: max by (tenant, store) (sourcekeep_drill_overdue) == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.store }} has missed two drills. Check Temporal and the workers: sourcekeep doctor"
      - alert: SourcekeepRefreshOverdue
        expr: max by (tenant, store) (sourcekeep_refresh_overdue) == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.store }} is not keeping up with new events. Next: sourcekeep doctor"
      - alert: SourcekeepBudgetExhausted
        expr: max(sourcekeep_budget_exhausted) == 1
        labels: { severity: warning }
        annotations:
          summary: "The month's budget has run out, so repairs and drills stop. Next: sourcekeep spending --all-tenants"
      - alert: SourcekeepSourceExpiring
        expr: max by (tenant, store) (sourcekeep_source_expiring) == 1
        labels: { severity: info }
        annotations:
          summary: "Source that {{ $labels.store }} needs expires soon."
      - alert: SourcekeepSweepOverdue
        expr: max by (tenant) (sourcekeep_sweep_overdue_seconds) > 3600
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Keys have outlived their deadline by over an hour. Next: sourcekeep sweep"
      - alert: SourcekeepWatchFailed
        expr: max by (tenant, watch) (sourcekeep_watch_failed) == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "A watched folder is missing, or not all of it is recorded. Next: sourcekeep doctor"
      - alert: SourcekeepSinkUnpurged
        expr: max by (tenant) (sourcekeep_sinks_unpurged) > 0
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: "A sink may still hold deleted data. Next: sourcekeep sink list"
      - alert: SourcekeepBackupOverdue
        expr: max(sourcekeep_backup_overdue) == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "There is no backup, or it is old. Next: sourcekeep doctor"
      - alert: SourcekeepRehearsalFailed
        expr: max(sourcekeep_rehearsal_failed) == 1
        labels: { severity: warning }
        annotations:
          summary: "The last rehearsal of a restore failed. Next: sourcekeep doctor"
      - alert: SourcekeepBackupFailed
        expr: max(sourcekeep_backup_failed) == 1
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: "Scheduled backups are failing. Next: sourcekeep doctor"
      - alert: SourcekeepErasureRequestWaiting
        expr: max by (tenant) (sourcekeep_erasure_request_oldest_seconds) > 7 * 86400
        labels: { severity: warning }
        annotations:
          summary: An erasure request has waited for a decision for over a week.
      - alert: SourcekeepErasureRequestOverdue
        expr: max by (tenant) (sourcekeep_erasure_requests_overdue) > 0
        labels: { severity: warning }
        annotations:
          summary: "An erasure request is past its due date. Next: sourcekeep erasure-request list"
