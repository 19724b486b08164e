# Each test has boards that must raise an alert, beside near misses that must not. One sample a minute.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: down
    interval: 1m
    input_series:
      - {series: 'up{job="edged", instance="dead"}', values: 1 0x10}
      - {series: 'up{job="edged", instance="restarted"}', values: 1 1 1 1 0 0 1}
      - {series: 'up{job="node", instance="other"}', values: 0x10}
    alert_rule_test:
      - alertname: EdgedDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: edged, instance: dead}
            exp_annotations: {summary: dead does not answer. See journalctl -u edged there.}

  - name: models
    interval: 1m
    input_series:
      - {series: 'up{job="edged", instance="empty"}', values: 1x15}
      - {series: 'up{job="edged", instance="dead"}', values: 0x15}
      - {series: 'up{job="edged", instance="pi"}', values: 1x15}
      - {series: 'edged_model_ready{job="edged", instance="pi", model="broken"}', values: 0x15}
      - {series: 'edged_model_ready{job="edged", instance="pi", model="recovering"}', values: 1x11 0x3}
    alert_rule_test:
      - alertname: EdgedNoModel
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: edged, instance: empty}
            exp_annotations: {summary: empty has no model. Add one with edged pull.}
      - alertname: EdgedModelNotReady
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, job: edged, instance: pi, model: broken}
            exp_annotations: {summary: broken on pi cannot answer. edged models says why.}

  - name: updates and engines
    interval: 1m
    input_series:
      - {series: 'edged_model_update_failed{instance="pi", model="stuck"}', values: 0 1x15}
      - {series: 'edged_model_update_failed{instance="pi", model="copying"}', values: 0x12 1x3}
      - {series: 'edged_engine_usable{instance="pi", model="birds", engine="opencl"}', values: 1x5 0x10}
      - {series: 'edged_engine_usable{instance="pi", model="birds", engine="tflite"}', values: 0x15}
      - {series: 'edged_engine_usable{instance="pi", model="birds", engine="cpu"}', values: 1x13 0 0}
    alert_rule_test:
      - alertname: EdgedUpdateFailed
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: pi, model: stuck}
            exp_annotations: {summary: pi refuses the new files of stuck. edged models says why.}
      - alertname: EdgedEngineLost
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: pi, model: birds, engine: opencl}
            exp_annotations: {summary: opencl no longer runs birds on pi. Its log says why.}

  - name: errors and refusals
    interval: 1m
    input_series:
      - {series: 'edged_requests_total{instance="pi", model="failing", method="Classify", code="OK"}', values: 0+80x20}
      - {series: 'edged_requests_total{instance="pi", model="failing", method="Classify", code="INTERNAL"}', values: 0+10x20}
      - {series: 'edged_requests_total{instance="pi", model="failing", method="Predict", code="UNAVAILABLE"}', values: 0+10x20}
      - {series: 'edged_requests_total{instance="pi", model="failing", method="GetModel", code="OK"}', values: 0+900x20}
      - {series: 'edged_requests_total{instance="pi", model="busy", method="Classify", code="OK"}', values: 0+60x20}
      - {series: 'edged_requests_total{instance="pi", model="busy", method="Classify", code="RESOURCE_EXHAUSTED"}', values: 0+40x20}
      - {series: 'edged_requests_total{instance="pi", model="misused", method="Classify", code="INVALID_ARGUMENT"}', values: 0+96x20}
      - {series: 'edged_requests_total{instance="pi", model="misused", method="Classify", code="INTERNAL"}', values: 0+2x20}
      - {series: 'edged_requests_total{instance="pi", model="misused", method="Classify", code="RESOURCE_EXHAUSTED"}', values: 0+2x20}
      - {series: 'edged_requests_total{instance="pi", model="idle", method="Classify", code="INTERNAL"}', values: 50x20}
    alert_rule_test:
      - alertname: EdgedErrors
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, instance: pi, model: failing}
            exp_annotations: {summary: pi fails 20% of the requests for failing. See its log.}
      - alertname: EdgedOverloaded
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: pi, model: busy}
            exp_annotations: {summary: "pi refuses 40% of the requests for busy. Send less, or add a board."}

  - name: latency
    interval: 1m
    input_series:
      - {series: 'edged_request_duration_seconds_bucket{instance="pi", model="slow", method="Classify", le="2.5"}', values: 0+75x20}
      - {series: 'edged_request_duration_seconds_bucket{instance="pi", model="slow", method="Classify", le="5.0"}', values: 0+100x20}
      - {series: 'edged_request_duration_seconds_bucket{instance="pi", model="slow", method="Classify", le="+Inf"}', values: 0+100x20}
      - {series: 'edged_request_duration_seconds_bucket{instance="pi", model="quick", method="Classify", le="2.5"}', values: 0+97x20}
      - {series: 'edged_request_duration_seconds_bucket{instance="pi", model="quick", method="Classify", le="5.0"}', values: 0+100x20}
      - {series: 'edged_request_duration_seconds_bucket{instance="pi", model="quick", method="Classify", le="+Inf"}', values: 0+100x20}
    alert_rule_test:
      - alertname: EdgedSlow
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: pi, model: slow}
            exp_annotations:
              summary: slow on pi takes 4.5s at the 95th percentile. The dashboard shows in which stage.

  - name: worker restarts
    interval: 1m
    input_series:
      - {series: 'edged_worker_restarts_total{instance="thrice"}', values: 0x9 1x4 2x4 3x60}
      - {series: 'edged_worker_restarts_total{instance="twice"}', values: 0x9 1x4 2x60}
      - {series: 'edged_worker_restarts_total{instance="rebooted"}', values: 7x9 0x60}
    alert_rule_test:
      - alertname: EdgedWorkerRestarts
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, instance: thrice}
            exp_annotations: {summary: Workers keep crashing or hanging on thrice. Its log says how.}
      - {alertname: EdgedWorkerRestarts, eval_time: 60m, exp_alerts: []}

  - name: heat and throttling
    interval: 1m
    input_series:
      - {series: 'edged_board_temperature_celsius{instance="hot", zone="cpu"}', values: 84x10}
      - {series: 'edged_board_temperature_celsius{instance="hot", zone="gpu"}', values: 82x10}
      - {series: 'edged_board_temperature_celsius{instance="burst", zone="cpu"}', values: 70x7 90x2}
      - {series: 'edged_board_throttled{instance="hot", cause="cpufreq-cpu0"}', values: 1 0 1 0 1 0 1 0 1 0 1}
      - {series: 'edged_board_throttled{instance="burst", cause="cpufreq-cpu0"}', values: 0x8 1 1}
    alert_rule_test:
      - alertname: EdgedBoardHot
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: hot}
            exp_annotations: {summary: hot is at 84 °C. Improve its cooling.}
      - alertname: EdgedBoardThrottled
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: hot, cause: cpufreq-cpu0}
            exp_annotations: {summary: hot is slowed by cpufreq-cpu0. Check its cooling and power.}

  - name: clock
    interval: 1m
    input_series:
      - {series: 'edged_board_cpu_frequency_hertz{instance="halved", policy="policy0"}', values: 600e6x15}
      - {series: 'edged_board_cpu_frequency_max_hertz{instance="halved", policy="policy0"}', values: 1200e6x15}
      - {series: 'edged_board_cpu_used_seconds_total{instance="halved"}', values: 0+200x15}
      - {series: 'edged_board_cpu_frequency_hertz{instance="idle", policy="policy0"}', values: 600e6x15}
      - {series: 'edged_board_cpu_frequency_max_hertz{instance="idle", policy="policy0"}', values: 1200e6x15}
      - {series: 'edged_board_cpu_used_seconds_total{instance="idle"}', values: 0+5x15}
      - {series: 'edged_board_cpu_frequency_hertz{instance="clusters", policy="policy0"}', values: 408e6x15}
      - {series: 'edged_board_cpu_frequency_max_hertz{instance="clusters", policy="policy0"}', values: 1416e6x15}
      - {series: 'edged_board_cpu_frequency_hertz{instance="clusters", policy="policy4"}', values: 1800e6x15}
      - {series: 'edged_board_cpu_frequency_max_hertz{instance="clusters", policy="policy4"}', values: 1800e6x15}
      - {series: 'edged_board_cpu_used_seconds_total{instance="clusters"}', values: 0+100x15}
    alert_rule_test:
      - alertname: EdgedBoardClockHalved
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: halved}
            exp_annotations:
              summary: halved is busy at 50% of its clock. Check its cooling, power and cpufreq governor.

  - name: undervoltage
    interval: 1m
    input_series:
      - {series: 'edged_board_undervoltage{instance="weak"}', values: 0 0 1 0x40}
      - {series: 'edged_board_undervoltage{instance="sound"}', values: 0x40}
    alert_rule_test:
      - alertname: EdgedBoardUndervoltage
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: weak}
            exp_annotations: {summary: The voltage of weak dropped. Replace its power supply or cable.}
      - {alertname: EdgedBoardUndervoltage, eval_time: 40m, exp_alerts: []}

  - name: memory
    interval: 1m
    input_series:
      - {series: 'edged_board_memory_used_bytes{instance="full"}', values: 380e6x15}
      - {series: 'edged_board_memory_budget_bytes{instance="full"}', values: 400e6x15}
      - {series: 'edged_board_memory_available_bytes{instance="full"}', values: 20971520x15}
      - {series: 'edged_board_memory_used_bytes{instance="peak"}', values: 340e6x13 390e6x1}
      - {series: 'edged_board_memory_budget_bytes{instance="peak"}', values: 400e6x15}
      - {series: 'edged_board_memory_available_bytes{instance="peak"}', values: 60e6x13 10e6x1}
    alert_rule_test:
      - alertname: EdgedMemoryNearBudget
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: full}
            exp_annotations:
              summary: full uses 95% of its memory budget. Serve fewer or smaller models, or raise the budget.
      - alertname: EdgedBoardMemoryLow
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: full}
            exp_annotations: {summary: "full has 20MiB of memory left. Stop other programs, or lower the budget."}
