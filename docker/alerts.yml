# Example Prometheus rules. Scrape /metrics as the job `smearscope`, with an API key as its bearer token.
groups:
  - name: smearscope
    rules:
      - alert: SmearscopeDown
        expr: up{job="smearscope"} == 0
        for: 2m
        annotations: {summary: The API or its database does not answer.}
      - alert: SmearscopeHasNoWorker
        expr: smearscope_workers == 0
        for: 2m
        annotations: {summary: "Uploads are stored, but nothing examines them."}
      - alert: SmearscopeQueueIsOld
        expr: smearscope_queue_age_seconds > 900
        annotations: {summary: A specimen has waited for more than 15 minutes.}
      - alert: SmearscopeFieldsFail
        expr: increase(smearscope_fields_total{status="failed"}[1h]) > 0
        annotations: {summary: "A field failed, so its specimen is incomplete."}
      - alert: SmearscopeWorkersDie
        expr: increase(smearscope_retries_total[15m]) > 3
        annotations: {summary: Workers keep dying or hanging in the middle of a field.}
      - alert: SmearscopeResultsUndelivered
        expr: smearscope_deliveries{state=~"retrying|rejected"} > 0
        for: 10m
        annotations: {summary: "Results have not reached {{ $labels.destination }}."}
      - alert: SmearscopeMixedModels
        expr: count(count by (model_version) (smearscope_worker_models)) > 1
        for: 30m
        annotations: {summary: The workers run different model bundles.}
