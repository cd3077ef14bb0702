# An agent with the guard as its sidecar. Set the two images, and create the Secret: see docs/deploy.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: agent-guard
data:
  config.toml: |
    version = 1
    listen = "0.0.0.0:9900"
    upstream = "http://127.0.0.1:10080"
    public_url = "http://agent:9900"

    [auth]
    peer_tokens_file = "/etc/a2a-guard-tokens/peers.tokens"
    trusted_peers = ["alice"]

    [metrics]
    listen = "0.0.0.0:9901"  # the kubelet probes the pod's address

    [log]
    format = "json"
---
apiVersion: v1
kind: Service
metadata:
  name: agent
spec:
  selector: {app: agent}
  ports:
    - {name: a2a, port: 9900, targetPort: a2a}
---
# A StatefulSet, because the audit log and the record of who owns each task must outlive the pod.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: agent
spec:
  serviceName: agent
  replicas: 1
  selector:
    matchLabels: {app: agent}
  template:
    metadata:
      labels: {app: agent}
    spec:
      automountServiceAccountToken: false
      # A Service named a2a would set A2A_PORT to a URL.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45
      securityContext:
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        # It must listen on 127.0.0.1:10080 alone. On 0.0.0.0, other pods reach it around the guard.
        - name: agent
          image: registry.example/your-agent:1.0.0
          lifecycle:
            # Outlasts the guard's pause and its 20 seconds for open calls.
            preStop:
              sleep: {seconds: 26}
        - name: guard
          image: registry.example/a2a-guard:0.1.0
          args: [run, --config, /etc/a2a-guard/config.toml]
          ports:
            - {name: a2a, containerPort: 9900}
            - {name: metrics, containerPort: 9901}
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            # Calls keep coming until every node knows that the pod is leaving.
            preStop:
              sleep: {seconds: 5}
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            # Keep this well above limits.buffered_bytes, which is 256 MiB by default.
            limits: {memory: 768Mi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/a2a-guard, readOnly: true}
            - {name: tokens, mountPath: /etc/a2a-guard-tokens, readOnly: true}
            - {name: state, mountPath: /var/lib/a2a-guard}
      volumes:
        - name: settings
          configMap: {name: agent-guard}
        - name: tokens
          secret: {secretName: agent-guard-tokens, defaultMode: 0440}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 2Gi}
