# Alerts for daemons scraped under the job name "edged". Test with: promtool test rules alerts_test.yml
groups:
  - name: edged-service
    rules:
      - alert: EdgedDown
        expr: up{job="edged"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer. See journalctl -u edged there."

      - alert: EdgedNoModel
        expr: up{job="edged"} == 1 unless on (job, instance) edged_model_ready
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has no model. Add one with edged pull."

      # A model that failed to load, one still on trial and one without a worker all read 0.
      - alert: EdgedModelNotReady
        expr: edged_model_ready == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} on {{ $labels.instance }} cannot answer. edged models says why."

      # Calls for status and metadata are left out, as they would dilute the ratios and the percentile.
      - record: code:edged_inference_requests:rate5m
        expr: sum without (method) (rate(edged_requests_total{method=~".*(Classify|Detect|Predict|Infer).*"}[5m]))

      # A client's own mistakes do not count, and refusals have the next rule.
      - alert: EdgedErrors
        expr: |
          sum without (code) (code:edged_inference_requests:rate5m{code=~"INTERNAL|UNAVAILABLE|DEADLINE_EXCEEDED"})
            / sum without (code) (code:edged_inference_requests:rate5m) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.instance }} fails {{ $value | humanizePercentage }} of the requests
            for {{ or $labels.model "no model" }}. See its log.

      - alert: EdgedOverloaded
        expr: |
          sum without (code) (code:edged_inference_requests:rate5m{code="RESOURCE_EXHAUSTED"})
            / sum without (code) (code:edged_inference_requests:rate5m) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.instance }} refuses {{ $value | humanizePercentage }} of the requests
            for {{ or $labels.model "no model" }}. Send less, or add a board.

      # Set the seconds to what your application can bear.
      - alert: EdgedSlow
        expr: |
          histogram_quantile(0.95, sum without (method) (
            rate(edged_request_duration_seconds_bucket{method=~".*(Classify|Detect|Predict|Infer).*"}[5m])
          )) > 2.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.model }} on {{ $labels.instance }} takes {{ $value | humanizeDuration }}
            at the 95th percentile. The dashboard shows in which stage.

      - alert: EdgedUpdateFailed
        expr: edged_model_update_failed == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses the new files of {{ $labels.model }}. edged models says why."

      # An engine that never ran the model, such as a GPU that the board lacks, is no news.
      - alert: EdgedEngineLost
        expr: edged_engine_usable == 0 and max_over_time(edged_engine_usable[1d]) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.engine }} no longer runs {{ $labels.model }} on {{ $labels.instance }}. Its log says why."

      # Three or more: increase() extrapolates, so that two can come out a little above 2.
      - alert: EdgedWorkerRestarts
        expr: increase(edged_worker_restarts_total[30m]) > 2.5
        labels: {severity: warning}
        annotations:
          summary: "Workers keep crashing or hanging on {{ $labels.instance }}. Its log says how."

  - name: edged-board
    rules:
      - alert: EdgedBoardHot
        expr: max without (zone) (avg_over_time(edged_board_temperature_celsius[2m])) > 80
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} is at {{ $value | printf "%.0f" }} °C. Improve its cooling.'

      # Throttling comes and goes within seconds, so this looks at the share of scrapes that saw it.
      - alert: EdgedBoardThrottled
        expr: avg_over_time(edged_board_throttled[5m]) > 0.25
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is slowed by {{ $labels.cause }}. Check its cooling and power."

      # An idle board lowers its clock by design, and so does an idle cluster beside a busy one.
      - alert: EdgedBoardClockHalved
        expr: |
          max without (policy) (
            max_over_time(edged_board_cpu_frequency_hertz[5m]) / edged_board_cpu_frequency_max_hertz
          ) < 0.55
            and rate(edged_board_cpu_used_seconds_total[5m]) > 0.75
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.instance }} is busy at {{ $value | humanizePercentage }} of its clock.
            Check its cooling, power and cpufreq governor.

      # A scrape sees few of a weak supply's dips, so one is enough.
      - alert: EdgedBoardUndervoltage
        expr: max_over_time(edged_board_undervoltage[30m]) == 1
        labels: {severity: warning}
        annotations:
          summary: "The voltage of {{ $labels.instance }} dropped. Replace its power supply or cable."

      - alert: EdgedMemoryNearBudget
        expr: edged_board_memory_used_bytes / edged_board_memory_budget_bytes > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.instance }} uses {{ $value | humanizePercentage }} of its memory budget.
            Serve fewer or smaller models, or raise the budget.

      # The budget cannot protect the daemon from other programs on the board.
      - alert: EdgedBoardMemoryLow
        expr: edged_board_memory_available_bytes < 32 * 1024 * 1024
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.instance }} has {{ $value | humanize1024 }}B of memory left.
            Stop other programs, or lower the budget.
