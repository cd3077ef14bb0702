# Alerts for a2a-guard. The advice is for the package's service. Test a change with `promtool test rules tests/rules.yml`.
groups:
  - name: a2a-guard
    rules:
      - alert: A2AGuardDown
        expr: up{job="a2a-guard"} == 0 or absent(up{job="a2a-guard"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Prometheus cannot scrape the guard.
          description: Read `journalctl -u a2a-guard`, and check the scrape target.

      - alert: A2AGuardBypassOpen
        expr: a2a_guard_bypass_open == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The agent can be reached around the guard.
          description: >-
            Run `a2a-guard doctor --config /etc/a2a-guard/config.toml`.
            With the seal, run `systemctl reload-or-restart a2a-guard-seal`.

      # Calls that the guard answers by itself play no part, so they cannot hide an outage.
      - alert: A2AGuardAgentDown
        expr: |
          a2a_guard_agent_up == 0
          or (
            sum without (kind) (increase(a2a_guard_upstream_errors_total{kind=~"connect|tls|timeout"}[3m])) > 0
            or sum without (reason) (increase(a2a_guard_refusals_total{reason="proxy_loop"}[3m])) > 0
          )
          unless
          sum without (operation, result) (increase(a2a_guard_agent_calls_total{result="ok"}[3m])) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The agent is dead or frozen, or calls do not reach it.
          description: Start or restart the agent, or correct `upstream` or the seal's user.

      # Each operation is judged alone, and callers' own mistakes count for neither side.
      - alert: A2AGuardAgentFailing
        expr: |
          (
            sum without (kind) (increase(a2a_guard_agent_errors_total{kind="server", operation=~".+_message|get_task"}[5m]))
            + sum without (result) (increase(a2a_guard_agent_calls_total{result="failed"}[5m]))
          )
          > sum without (result) (increase(a2a_guard_agent_calls_total{result="ok"}[5m])) + 1.5
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The agent fails most {{ $labels.operation }} calls."
          description: Read the agent's log. `a2a-guard audit show --config /etc/a2a-guard/config.toml` gives its error codes.

      - alert: A2AGuardTasksFailing
        expr: |
          increase(a2a_guard_tasks_failed_total[10m]) > 2.5
          and
          2 * increase(a2a_guard_tasks_failed_total[10m])
          > sum without (operation, result) (increase(a2a_guard_agent_calls_total{result="ok", operation=~".+_message"}[10m]))
        labels: {severity: warning}
        annotations:
          summary: Most messages end in a failed task.
          description: Read the agent's log. Its model or one of its tools may be failing.

      - alert: A2AGuardStoreUnavailable
        expr: a2a_guard_store_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The store is down, locked or full, so calls that need it are refused.
          description: The guard's log gives the cause.

      - alert: A2AGuardAuditRecordsLost
        expr: increase(a2a_guard_audit_records_lost_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: Audit records could not be written.
          description: Check the disk of the state directory.

      - alert: A2AGuardBrowserAttempts
        expr: |
          sum without (reason) (
            increase(a2a_guard_refusals_total{reason=~"browser_.+|host_not_allowed"}[10m])
            + increase(a2a_guard_observed_total{reason=~"browser_.+|host_not_allowed"}[10m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: A web page, or a caller with a foreign Host, tried to reach the agent.
          description: >-
            `a2a-guard audit show --config /etc/a2a-guard/config.toml` lists the attempts.
            Add your own names and pages to `[doors]`.

      - alert: A2AGuardTokenGuessing
        expr: sum without (reason) (increase(a2a_guard_refusals_total{reason=~"token_invalid|auth_throttled"}[5m])) > 20
        labels: {severity: warning}
        annotations:
          summary: More than 20 wrong tokens came in 5 minutes.
          description: "`a2a-guard audit show --config /etc/a2a-guard/config.toml` gives the addresses."

      - alert: A2AGuardReloadFailed
        expr: a2a_guard_reload_failed == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The last reload failed. The old settings apply, and the next start would fail.
          description: Run `a2a-guard validate --config /etc/a2a-guard/config.toml`, correct the settings and reload.

      - alert: A2AGuardRestartNeeded
        expr: a2a_guard_restart_needed == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A changed setting waits for a restart.
          description: The guard's log names it. Restart the guard.

      - alert: A2AGuardTokenExpiring
        expr: a2a_guard_token_expiry_timestamp_seconds{token="current"} - time() < 7 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The token of {{ $labels.peer }} expires within 7 days, or has expired."
          description: >-
            Run `a2a-guard peer rotate NAME --expires 90d --config /etc/a2a-guard/config.toml`,
            or `peer revoke`, then reload.

      - alert: A2AGuardCertificateExpiring
        expr: a2a_guard_tls_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: The guard's certificate expires within 14 days, or has expired.
          description: Renew it, then reload.

      - alert: A2AGuardKeysStale
        expr: increase(a2a_guard_jwks_fetch_failures_total[30m]) > 2
        labels: {severity: warning}
        annotations:
          summary: The identity provider's keys cannot be fetched. The cached ones apply.
          description: The guard's log gives the cause.
