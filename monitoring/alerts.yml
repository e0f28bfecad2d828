# Prometheus rules for pawl. docs/operations.md says what to do about each alert.
# They expect a scrape and an evaluation at least every 30 seconds. Replicas of a
# stream must share the label job, and namespace if there is one.
groups:
  - name: pawl
    interval: 15s
    rules:
      # pawl:blocked has a series for each process and reason that keeps a stream
      # from delivering now. An outage passes through several of them.
      - record: pawl:blocked
        labels: {reason: not_running}
        expr: sum without (state) (pawl_state{state=~"starting|restarting"}) == 1
      - record: pawl:blocked
        labels: {reason: unacknowledged}
        expr: |
          pawl_oldest_pending_age_seconds > bool 10 == 1
          unless (pawl_quota_throttled == 1 and ignoring (result) rate(pawl_records_total{result="acknowledged"}[2m]) > 0)
      - record: pawl:blocked
        labels: {reason: source_waiting}
        expr: pawl_source_waiting == 1
      - record: pawl:blocked
        labels: {reason: replaying}
        expr: pawl_failing == 1 and pawl_pending_records > 0
      - record: pawl:blocked
        labels: {reason: no_holder}
        expr: sum without (state) (pawl_state{state="standby"}) == 1 unless on (namespace, job, stream) pawl_holding == 1

      # pawl:target remembers that a target has had streams, for as long as it is down.
      - record: pawl:target
        expr: |
          group by (namespace, job, instance) (pawl_failed)
          or (pawl:target and on (namespace, job, instance) up == 0)

      # Data is not arriving.
      - alert: PawlCannotDeliver
        # The window bridges the moments between one reason and the next.
        expr: max by (namespace, job, stream) (max_over_time(pawl:blocked[1m]))
        for: 90s
        labels: {severity: critical}
        annotations:
          summary: 'Stream {{ $labels.stream }} cannot deliver. pawl:blocked has the process and the reason.'
      - alert: PawlDown
        expr: pawl:target and on (namespace, job, instance) min_over_time(up[1m]) == 0
        for: 90s
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} ran streams, and does not answer.'
      - alert: PawlAuthRefused
        # An idle stream that has connected since has had no chance to make progress.
        expr: pawl_auth_failing == 1 unless ignoring (state) min_over_time(pawl_state{state="running"}[2m]) == 1
        labels: {severity: critical}
        annotations:
          summary: 'A credential or a grant of stream {{ $labels.stream }} was refused.'
      - alert: PawlFailed
        expr: pawl_failed == 1 unless pawl_auth_failing == 1
        labels: {severity: critical}
        annotations:
          summary: 'Stream {{ $labels.stream }} has failed for good. /status has the cause.'
      - alert: PawlKeepsFailing
        # For attempts that look well until they fail. One burst of restarts leaves the window in time.
        expr: pawl_failing == 1 and increase(pawl_restarts_total[5m]) > 0 unless pawl_failed == 1
        for: 7m
        labels: {severity: critical}
        annotations:
          summary: 'Stream {{ $labels.stream }} keeps restarting without progress.'
      - alert: PawlSourceStuck
        # A file's unfinished last line counts as lag, so a few bytes are no sign.
        expr: |
          (min_over_time(pawl_source_lag_records[2m]) > 0 or min_over_time(pawl_source_lag_bytes[2m]) > 2^20)
          and increase(pawl_checkpoint_latency_seconds_count[2m]) == 0
          and increase(pawl_sent_bytes_total[2m]) == 0
          and ignoring (state) pawl_state{state="running"} == 1
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: 'Stream {{ $labels.stream }} has input to read, and does not advance.'

      # Data is gone, or has gone elsewhere. increase() misses what happened before the first scrape.
      - alert: PawlInputLost
        expr: increase(pawl_source_losses_total[15m]) > 0 or (pawl_source_losses_total > 0 and pawl_uptime_seconds < 900)
        labels: {severity: critical}
        annotations:
          summary: 'Stream {{ $labels.stream }} went on past input that was gone. Its log says which.'
      - alert: PawlTableOutOfSync
        # The window bridges a restart or a takeover, before which the new process knows of no table.
        expr: max by (namespace, job, stream) (max_over_time(pawl_source_tables_out_of_sync[2m])) > 0
        labels: {severity: critical}
        annotations:
          summary: 'Stream {{ $labels.stream }} has tables whose topics do not match them. /status says which, and what mends them.'
      - alert: PawlDeadLetters
        expr: increase(pawl_dead_letters_total[15m]) > 0 or (pawl_dead_letters_total > 0 and pawl_uptime_seconds < 900)
        labels: {severity: warning}
        annotations:
          summary: 'Stream {{ $labels.stream }} has set records aside as dead letters.'

      # Trouble is on its way.
      - alert: PawlStalled
        expr: max_over_time(pawl_oldest_pending_age_seconds[1m]) > 30 unless max_over_time(pawl_quota_throttled[1m]) == 1
        labels: {severity: warning}
        annotations:
          summary: 'A record of stream {{ $labels.stream }} has waited for Kafka for over 30 seconds.'
      - alert: PawlRestartsRunningOut
        expr: pawl_restarts_left <= 3 and ignoring (state) pawl_state{state="restarting"} == 1
        for: 15s
        labels: {severity: warning}
        annotations:
          summary: 'Stream {{ $labels.stream }} has {{ $value }} restarts left.'
      - alert: PawlCheckpointStuck
        expr: |
          (pawl_checkpoint_age_seconds > 300 or (pawl_uptime_seconds > 300 and pawl_checkpoint_latency_seconds_count == 0))
          and ignoring (result) rate(pawl_records_total{result="acknowledged"}[2m]) > 0
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: 'Stream {{ $labels.stream }} delivers records, and stores no position.'
      - alert: PawlStandbyNotReady
        expr: pawl_failing == 1 and ignoring (state) pawl_state{state="standby"} == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: 'The standby {{ $labels.instance }} could not take over stream {{ $labels.stream }}.'
      - alert: PawlThrottled
        expr: avg_over_time(pawl_quota_throttled[5m]) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'A client quota slows stream {{ $labels.stream }}.'
      - alert: PawlWeakTopic
        expr: pawl_weak_topics > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'The failure of one broker can lose acknowledged records of stream {{ $labels.stream }}.'
      - alert: PawlSourceBehind
        expr: pawl_source_lag_seconds > 300 or pawl_source_lag_records > 1e6 or pawl_source_lag_bytes > 2^30
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'Stream {{ $labels.stream }} is far behind its input.'
      - alert: PawlRetainedLog
        expr: pawl_source_retained_bytes > 5 * 2^30
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'The database keeps {{ $value | humanize1024 }}B of log for stream {{ $labels.stream }}.'
