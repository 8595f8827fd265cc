# A Prometheus rule file. The chart replaces each job matcher with one for its own release.
groups:
  - name: tokenmend
    rules:
      - alert: TokenmendNoEngine
        expr: max by (namespace, job) (tokenmend_engine_up{job="tokenmend"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No pod of {{ $labels.job }} has a healthy engine.
          description: Unless the model is loading for the first time, read the engine's log.

      # A pod whose engine has never been up is loading its model, which may take long.
      - alert: TokenmendEngineDown
        expr: tokenmend_engine_up{job="tokenmend"} == 0 and max_over_time(tokenmend_engine_up{job="tokenmend"}[6h]) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The engine behind {{ $labels.instance }} was healthy, and now is not.
          description: Read the engine's log. The proxy's log says how the check fails.

      - alert: TokenmendDown
        expr: up{job="tokenmend"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The proxy at {{ $labels.instance }} does not answer scrapes.
          description: Read the tokenmend container's log. A wrong setting stops it with one line.

      - alert: TokenmendServerErrors
        expr: >-
          sum by (namespace, job) (rate(tokenmend_requests_total{job="tokenmend",status=~"5.."}[5m]))
          / sum by (namespace, job) (rate(tokenmend_requests_total{job="tokenmend"}[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests to {{ $labels.job }} get a 5xx."
          description: tokenmend_engine_errors_total says how the engine fails.

      # A stream that breaks has already had its 200.
      - alert: TokenmendBrokenReplies
        expr: >-
          sum by (namespace, job) (rate(tokenmend_engine_errors_total{job="tokenmend",kind=~"broken_reply|failed"}[5m]))
          / sum by (namespace, job) (rate(tokenmend_requests_total{job="tokenmend"}[5m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The engine fails or breaks off {{ $value | humanizePercentage }} of the replies of {{ $labels.job }}.
          description: Look for engine restarts, and for a drain timeout shorter than the longest stream.

      - alert: TokenmendOverloaded
        expr: >-
          histogram_quantile(0.9, rate(tokenmend_event_loop_lag_seconds_bucket{job="tokenmend"}[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The proxy at {{ $labels.instance }} delays tokens by {{ $value | humanizeDuration }}.
          description: It is short of CPU. Raise its request, and the workers setting with it.

      - alert: TokenmendWorkerRestarted
        expr: increase(tokenmend_worker_restarts_total{job="tokenmend"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A worker of the proxy at {{ $labels.instance }} died, and its streams with it.
          description: Read the tokenmend container's log.

      # Running out of memory kills all workers at once, and their counters with them. These two series are
      # kube-state-metrics', which counts a native sidecar as an init container.
      - alert: TokenmendRestarted
        expr: >-
          (increase(kube_pod_init_container_status_restarts_total{container="tokenmend"}[15m]) > 0
          or increase(kube_pod_container_status_restarts_total{container="tokenmend"}[15m]) > 0)
          and on (namespace, pod) up{job="tokenmend"}
        labels: {severity: warning}
        annotations:
          summary: The proxy in {{ $labels.pod }} was restarted, which cut its streams.
          description: kubectl describe pod gives the reason. If it is OOMKilled, raise the memory limit.

      - alert: TokenmendReloadFailed
        expr: tokenmend_reload_failing{job="tokenmend"} == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The proxy at {{ $labels.instance }} refuses its new settings or keys, and keeps the old ones.
          description: Its log has the cause, as reload_failed. A new pod may not start until that is put right.

      - alert: TokenmendInvalidToolCalls
        expr: >-
          sum by (namespace, job) (rate(tokenmend_tool_calls_total{job="tokenmend",schema="invalid"}[15m]))
          / sum by (namespace, job) (rate(tokenmend_tool_calls_total{job="tokenmend",schema!="unchecked"}[15m])) > 0.1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the tool calls from {{ $labels.job }} break their schema."
          description: Check the profile, or set guided-calls to always.
