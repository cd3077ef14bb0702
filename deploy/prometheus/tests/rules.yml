# Each instance is named for what happens to it. Samples are a minute apart, from time 0.
rule_files: [../a2a-guard.rules.yml]
evaluation_interval: 1m

tests:
  - name: a guard that stays down, but not one that restarts or another job
    interval: 1m
    input_series:
      - {series: 'up{instance="down", job="a2a-guard"}', values: 1 0x9}
      - {series: 'up{instance="restarts", job="a2a-guard"}', values: 1 1 0 1x7}
      - {series: 'up{instance="other", job="node"}', values: 0x10}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="A2AGuardDown", alertstate="firing"})
        eval_time: 2m
        exp_samples: []
      - expr: count by (instance) (ALERTS{alertname="A2AGuardDown", alertstate="firing"})
        eval_time: 3m
        exp_samples: [{labels: '{instance="down"}', value: 1}]

  - name: no target at all
    interval: 1m
    input_series: []
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="A2AGuardDown", alertstate="firing"})
        eval_time: 3m
        exp_samples: [{labels: '{}', value: 1}]

  - name: an open bypass, but not a moment's gap
    interval: 1m
    input_series:
      - {series: 'a2a_guard_bypass_open{instance="open"}', values: 0 1x5}
      - {series: 'a2a_guard_bypass_open{instance="gap"}', values: 0 0 1 0x3}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="A2AGuardBypassOpen", alertstate="firing"})
        eval_time: 1m
        exp_samples: []
      - expr: count by (instance) (ALERTS{alertname="A2AGuardBypassOpen", alertstate="firing"})
        eval_time: 2m
        exp_samples: [{labels: '{instance="open"}', value: 1}]

  - name: an agent that is dead or frozen, but not one that restarts or a busy one that fails some calls
    interval: 1m
    input_series:
      - {series: 'a2a_guard_upstream_errors_total{instance="down", kind="connect"}', values: 0+5x10}
      - {series: 'a2a_guard_agent_calls_total{instance="down", operation="get_task", result="ok"}', values: 7x10}
      # A peer polls an unknown id, and the guard answers it with a 200.
      - {series: 'a2a_guard_requests_total{instance="down", operation="get_task", status="2xx"}', values: 0+60x10}
      - {series: 'a2a_guard_agent_up{instance="frozen"}', values: 1 0x9}
      - {series: 'a2a_guard_agent_up{instance="restarts"}', values: 1x4 0 1x4}
      - {series: 'a2a_guard_upstream_errors_total{instance="never-up", kind="timeout"}', values: 0+1x10}
      - {series: 'a2a_guard_upstream_errors_total{instance="busy", kind="connect"}', values: 0+1x10}
      - {series: 'a2a_guard_agent_calls_total{instance="busy", operation="get_task", result="ok"}', values: 0+90x10}
      - {series: 'a2a_guard_upstream_errors_total{instance="idle", kind="connect"}', values: 0x10}
      - {series: 'a2a_guard_refusals_total{instance="loops", reason="proxy_loop"}', values: 0+1x10}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="A2AGuardAgentDown", alertstate="firing"})
        eval_time: 1m
        exp_samples: []
      - expr: count by (instance) (ALERTS{alertname="A2AGuardAgentDown", alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{instance="down"}', value: 1}
          - {labels: '{instance="never-up"}', value: 1}
          - {labels: '{instance="loops"}', value: 1}
          - {labels: '{instance="frozen"}', value: 1}

  - name: an agent that fails most messages whatever else it serves, but not callers' mistakes or a few failures
    interval: 1m
    input_series:
      - {series: 'a2a_guard_agent_errors_total{instance="errors", operation="send_message", kind="server"}', values: 0+2x10}
      - {series: 'a2a_guard_agent_calls_total{instance="errors", operation="send_message", result="failed"}', values: 0x10}
      - {series: 'a2a_guard_agent_calls_total{instance="errors", operation="send_message", result="ok"}', values: 0x10}
      - {series: 'a2a_guard_agent_errors_total{instance="errors", operation="get_task", kind="server"}', values: 0x10}
      - {series: 'a2a_guard_agent_calls_total{instance="errors", operation="get_task", result="failed"}', values: 0x10}
      - {series: 'a2a_guard_agent_calls_total{instance="errors", operation="get_task", result="ok"}', values: 0+900x10}
      - {series: 'a2a_guard_agent_errors_total{instance="broken", operation="stream_message", kind="server"}', values: 0x10}
      - {series: 'a2a_guard_agent_calls_total{instance="broken", operation="stream_message", result="failed"}', values: 0+5x10}
      - {series: 'a2a_guard_agent_calls_total{instance="broken", operation="stream_message", result="ok"}', values: 0+1x10}
      - {series: 'a2a_guard_agent_errors_total{instance="mistakes", operation="get_task", kind="server"}', values: 0x10}
      - {series: 'a2a_guard_agent_errors_total{instance="mistakes", operation="get_task", kind="request"}', values: 0+60x10}
      - {series: 'a2a_guard_agent_calls_total{instance="mistakes", operation="get_task", result="failed"}', values: 0x10}
      - {series: 'a2a_guard_agent_calls_total{instance="mistakes", operation="get_task", result="ok"}', values: 0x10}
      - {series: 'a2a_guard_agent_errors_total{instance="some", operation="send_message", kind="server"}', values: 0+4x10}
      - {series: 'a2a_guard_agent_calls_total{instance="some", operation="send_message", result="failed"}', values: 0x10}
      - {series: 'a2a_guard_agent_calls_total{instance="some", operation="send_message", result="ok"}', values: 0+6x10}
      - {series: 'a2a_guard_agent_errors_total{instance="once", operation="send_message", kind="server"}', values: 0 1x9}
      - {series: 'a2a_guard_agent_calls_total{instance="once", operation="send_message", result="failed"}', values: 0x10}
      - {series: 'a2a_guard_agent_calls_total{instance="once", operation="send_message", result="ok"}', values: 0x10}
    promql_expr_test:
      - expr: count by (instance, operation) (ALERTS{alertname="A2AGuardAgentFailing", alertstate="firing"})
        eval_time: 4m
        exp_samples:
          - {labels: '{instance="errors", operation="send_message"}', value: 1}
          - {labels: '{instance="broken", operation="stream_message"}', value: 1}

  - name: tasks that mostly fail, but not some of many or a single one
    interval: 1m
    input_series:
      - {series: 'a2a_guard_tasks_failed_total{instance="most"}', values: 0+3x10}
      - {series: 'a2a_guard_agent_calls_total{instance="most", operation="send_message", result="ok"}', values: 0+4x10}
      - {series: 'a2a_guard_tasks_failed_total{instance="some"}', values: 0+3x10}
      - {series: 'a2a_guard_agent_calls_total{instance="some", operation="send_message", result="ok"}', values: 0+20x10}
      - {series: 'a2a_guard_tasks_failed_total{instance="one"}', values: 0 1x9}
      - {series: 'a2a_guard_agent_calls_total{instance="one", operation="send_message", result="ok"}', values: 0 1x9}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="A2AGuardTasksFailing", alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{instance="most"}', value: 1}]

  - name: a store that stays away, but not one failure
    interval: 1m
    input_series:
      - {series: 'a2a_guard_store_up{instance="away"}', values: 1 0x5}
      - {series: 'a2a_guard_store_up{instance="once"}', values: 1 1 0 1x3}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="A2AGuardStoreUnavailable", alertstate="firing"})
        eval_time: 1m
        exp_samples: []
      - expr: count by (instance) (ALERTS{alertname="A2AGuardStoreUnavailable", alertstate="firing"})
        eval_time: 2m
        exp_samples: [{labels: '{instance="away"}', value: 1}]

  - name: one lost record, for a quarter of an hour
    interval: 1m
    input_series:
      - {series: 'a2a_guard_audit_records_lost_total{instance="full"}', values: 0 0 1x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="A2AGuardAuditRecordsLost", alertstate="firing"})
        eval_time: 1m
        exp_samples: []
      - expr: count by (instance) (ALERTS{alertname="A2AGuardAuditRecordsLost", alertstate="firing"})
        eval_time: 2m
        exp_samples: [{labels: '{instance="full"}', value: 1}]
      - expr: count by (instance) (ALERTS{alertname="A2AGuardAuditRecordsLost", alertstate="firing"})
        eval_time: 20m
        exp_samples: []

  - name: one browser request, refused or observed, but no other refusal
    interval: 1m
    input_series:
      - {series: 'a2a_guard_refusals_total{instance="page", reason="browser_origin"}', values: 0 1x20}
      - {series: 'a2a_guard_observed_total{instance="page", reason="browser_origin"}', values: 0x21}
      - {series: 'a2a_guard_refusals_total{instance="watched", reason="host_not_allowed"}', values: 0x21}
      - {series: 'a2a_guard_observed_total{instance="watched", reason="host_not_allowed"}', values: 0 1x20}
      - {series: 'a2a_guard_refusals_total{instance="busy", reason="rate_limited"}', values: 0+9x21}
      - {series: 'a2a_guard_observed_total{instance="busy", reason="rate_limited"}', values: 0x21}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="A2AGuardBrowserAttempts", alertstate="firing"})
        eval_time: 2m
        exp_samples: [{labels: '{instance="page"}', value: 1}, {labels: '{instance="watched"}', value: 1}]
      - expr: count by (instance) (ALERTS{alertname="A2AGuardBrowserAttempts", alertstate="firing"})
        eval_time: 15m
        exp_samples: []

  - name: guesses, also once throttled, but not a few typos
    interval: 1m
    input_series:
      - {series: 'a2a_guard_refusals_total{instance="guessed", reason="token_invalid"}', values: 0+3x10}
      - {series: 'a2a_guard_refusals_total{instance="guessed", reason="auth_throttled"}', values: 0+3x10}
      - {series: 'a2a_guard_refusals_total{instance="typos", reason="token_invalid"}', values: 0+3x10}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="A2AGuardTokenGuessing", alertstate="firing"})
        eval_time: 6m
        exp_samples: [{labels: '{instance="guessed"}', value: 1}]

  - name: a failed reload, until a good one
    interval: 1m
    input_series:
      - {series: 'a2a_guard_reload_failed{instance="typo"}', values: 0 1 1 1 0}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="A2AGuardReloadFailed", alertstate="firing"})
        eval_time: 3m
        exp_samples: [{labels: '{instance="typo"}', value: 1}]
      - expr: count by (instance) (ALERTS{alertname="A2AGuardReloadFailed", alertstate="firing"})
        eval_time: 4m
        exp_samples: []

  - name: a restart that is put off
    interval: 1m
    input_series:
      - {series: 'a2a_guard_restart_needed{instance="waiting"}', values: 1x20}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="A2AGuardRestartNeeded", alertstate="firing"})
        eval_time: 10m
        exp_samples: []
      - expr: count by (instance) (ALERTS{alertname="A2AGuardRestartNeeded", alertstate="firing"})
        eval_time: 16m
        exp_samples: [{labels: '{instance="waiting"}', value: 1}]

  - name: a token's last week, but not a replaced token's
    interval: 1m
    input_series:
      - {series: 'a2a_guard_token_expiry_timestamp_seconds{instance="guard", peer="alice", token="current"}', values: 605100x10}
      - {series: 'a2a_guard_token_expiry_timestamp_seconds{instance="guard", peer="bob", token="old"}', values: 3600x10}
    promql_expr_test:
      - expr: count by (instance, peer) (ALERTS{alertname="A2AGuardTokenExpiring", alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - expr: count by (instance, peer) (ALERTS{alertname="A2AGuardTokenExpiring", alertstate="firing"})
        eval_time: 6m
        exp_samples: [{labels: '{instance="guard", peer="alice"}', value: 1}]

  - name: a certificate's last two weeks, but not a renewed one
    interval: 1m
    input_series:
      - {series: 'a2a_guard_tls_certificate_expiry_timestamp_seconds{instance="old"}', values: 1209900x10}
      - {series: 'a2a_guard_tls_certificate_expiry_timestamp_seconds{instance="renewed"}', values: 1209900x3 7776000x7}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="A2AGuardCertificateExpiring", alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - expr: count by (instance) (ALERTS{alertname="A2AGuardCertificateExpiring", alertstate="firing"})
        eval_time: 6m
        exp_samples: [{labels: '{instance="old"}', value: 1}]

  - name: a provider that stays away, but not one failure
    interval: 1m
    input_series:
      - {series: 'a2a_guard_jwks_fetch_failures_total{instance="away"}', values: 0+1x30}
      - {series: 'a2a_guard_jwks_fetch_failures_total{instance="once"}', values: 0 1x29}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="A2AGuardKeysStale", alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{instance="away"}', value: 1}]
