# promtool test rules collector_config/alerts.test.yml

rule_files: [alerts.yml]
evaluation_interval: 30s

tests:
  - name: a finding fires on its first sample, and stops when its series expires
    interval: 30s
    input_series:
      - series: >-
          stuck_pages_calls_total{service_name="release-bot", service_namespace="ci", stuck_trace_id="aa11",
          stuck_finding_id="f1", stuck_agent="test-fixer", stuck_rule="exact_repeat", stuck_tool="bash", job="jaeger"}
        values: _ _ 1x9 stale
    alert_rule_test:
      - {eval_time: 30s, alertname: AgentStuck}
      - eval_time: 1m
        alertname: AgentStuck
        exp_alerts:
          - exp_labels:
              severity: page
              service: release-bot
              service_name: release-bot
              service_namespace: ci
              stuck_trace_id: aa11
              stuck_finding_id: f1
              stuck_agent: test-fixer
              stuck_rule: exact_repeat
              stuck_tool: bash
            exp_annotations:
              summary: "test-fixer in release-bot: exact_repeat on bash"
              description: &expiry This alert ends by itself after five minutes, whether or not the agent has recovered.
              trace_url: http://localhost:16686/trace/aa11?uiFind=f1%20-stuck.finding_id
      - {eval_time: 6m, alertname: AgentStuck}

  - name: a finding in a lane of its own names the application, and a resend is the same alert
    interval: 30s
    input_series:
      - series: >-
          stuck_pages_calls_total{service_name="stuck", service_namespace="release-bot", stuck_trace_id="bb22",
          stuck_finding_id="f2", stuck_agent="main", stuck_rule="stalled", instance="one"}
        values: 1 2
      - series: >-
          stuck_pages_calls_total{service_name="stuck", service_namespace="release-bot", stuck_trace_id="bb22",
          stuck_finding_id="f2", stuck_agent="main", stuck_rule="stalled", instance="two"}
        values: _ 1
    alert_rule_test:
      - eval_time: 30s
        alertname: AgentStuck
        exp_alerts:
          - exp_labels:
              severity: page
              service: release-bot
              service_name: stuck
              service_namespace: release-bot
              stuck_trace_id: bb22
              stuck_finding_id: f2
              stuck_agent: main
              stuck_rule: stalled
            exp_annotations:
              summary: "main in release-bot: stalled"
              description: *expiry
              trace_url: http://localhost:16686/trace/bb22?uiFind=f2%20-stuck.finding_id

  - name: a collector is down after a minute, but not during a restart or when its profile is off
    interval: 30s
    input_series:
      - {series: 'up{job="otel-stuck", instance="dead"}', values: 0x9}
      - {series: 'up{job="otel-stuck", instance="restarted"}', values: 1 0 0 1x6}
      - {series: 'up{job="otel-stuck", instance="never-started", optional="true"}', values: 0x9}
      - {series: 'up{job="balancer", instance="died", optional="true"}', values: 1 1 0x7}
    alert_rule_test:
      - {eval_time: 30s, alertname: StuckCollectorDown}
      - eval_time: 1m
        alertname: StuckCollectorDown
        exp_alerts:
          - &dead
            exp_labels: {severity: page, job: otel-stuck, instance: dead}
            exp_annotations: {summary: "otel-stuck at dead is down: agents that send to it are not watched"}
      - eval_time: 2m
        alertname: StuckCollectorDown
        exp_alerts:
          - *dead
          - exp_labels: {severity: page, job: balancer, instance: died, optional: "true"}
            exp_annotations: {summary: "balancer at died is down: agents that send to it are not watched"}

  - name: the first span dropped or set aside alerts, and old losses do not
    interval: 1m
    input_series:
      - {series: 'otel_stuck_spans_dropped_total{instance="a", reason="refused"}', values: 0 0 1x20}
      - {series: 'otel_stuck_spans_set_aside_total{instance="a"}', values: 0x22}
      - {series: 'otel_stuck_spans_set_aside_total{instance="b"}', values: 0 0 3x20}
      - {series: 'otel_stuck_spans_dropped_total{instance="c", reason="refused"}', values: 7x22}
    alert_rule_test:
      - {eval_time: 1m, alertname: StuckCollectorDropping}
      - eval_time: 2m
        alertname: StuckCollectorDropping
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: The collector at a has dropped spans or set them aside}
          - exp_labels: {severity: warning, instance: b}
            exp_annotations: {summary: The collector at b has dropped spans or set them aside}
      - {eval_time: 15m, alertname: StuckCollectorDropping}

  - name: a queue that stays over four fifths alerts, and a burst does not
    interval: 30s
    input_series:
      - {series: 'otel_stuck_queue_bytes{instance="filling"}', values: 50 80 85 85 90}
      - {series: 'otel_stuck_queue_bytes{instance="burst"}', values: 0 0 95 95 0}
      - {series: 'otel_stuck_queue_capacity_bytes{instance="filling"}', values: 100x4}
      - {series: 'otel_stuck_queue_capacity_bytes{instance="burst"}', values: 100x4}
    alert_rule_test:
      - {eval_time: 90s, alertname: StuckCollectorQueueFilling}
      - eval_time: 2m
        alertname: StuckCollectorQueueFilling
        exp_alerts:
          - exp_labels: {severity: warning, instance: filling}
            exp_annotations: {summary: The queue of the collector at filling is 90% full}

  - name: spans that cannot be forwarded alert, and an idle collector does not
    interval: 1m
    input_series:
      - {series: 'otel_stuck_upstream_up{instance="blocked"}', values: 1 0x5}
      - {series: 'otel_stuck_queue_requests{instance="blocked"}', values: 0 4x5}
      - {series: 'otel_stuck_upstream_up{instance="idle"}', values: 0x6}
      - {series: 'otel_stuck_queue_requests{instance="idle"}', values: 0x6}
    alert_rule_test:
      - {eval_time: 2m, alertname: StuckCollectorNotForwarding}
      - eval_time: 3m
        alertname: StuckCollectorNotForwarding
        exp_alerts:
          - exp_labels: {severity: page, instance: blocked}
            exp_annotations: {summary: "The collector at blocked cannot reach its upstream: findings wait in its queue"}

  - name: Jaeger is down after a minute
    interval: 30s
    input_series:
      - {series: 'up{job="jaeger", instance="traces"}', values: 1 0x4}
    alert_rule_test:
      - {eval_time: 1m, alertname: JaegerDown}
      - eval_time: 90s
        alertname: JaegerDown
        exp_alerts:
          - exp_labels: {severity: page, job: jaeger, instance: traces}
            exp_annotations: {summary: "Jaeger at traces is down: AgentStuck cannot fire"}
