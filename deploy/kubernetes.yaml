# An agent with the guard as its sidecar. Set the images, and create the Secret: see docs/deploy.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: agent-guard
data:
  config.toml: |
    version = 1
    watch_files = true
    listen = "0.0.0.0:9900"
    upstream = "http://127.0.0.1:10080"
    public_url = "http://agent:9900"

    [auth]
    peer_tokens_file = "/etc/a2a-guard-tokens/peers.tokens"
    trusted_peers = ["alice"]

    # If the agent's replicas share their tasks, the guards must share the owners.
    # [store]
    # url = "redis://valkey:6379"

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
  # A caller comes back to the pod that has its tasks.
  sessionAffinity: ClientIP
  ports:
    - {name: a2a, port: 9900, targetPort: a2a}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: agent
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: agent}
---
# A StatefulSet, because the audit log and the record of who owns each task must outlive the pod.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: agent
spec:
  serviceName: agent
  # A roll stops a pod before it starts the next, so another must serve meanwhile.
  replicas: 2
  # Every node learns of the new pod before the other one leaves.
  minReadySeconds: 10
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
      initContainers:
        # Closes the agent's port to everyone but the guard's user, for the life of the pod.
        - name: seal
          image: registry.example/a2a-guard:0.2.0
          args: [seal, --apply, --config, /etc/a2a-guard/config.toml, --user, "65532"]
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [NET_ADMIN]}
          volumeMounts:
            - {name: settings, mountPath: /etc/a2a-guard, readOnly: true}
            - {name: tokens, mountPath: /etc/a2a-guard-tokens, readOnly: true}
      containers:
        # It listens on port 10080.
        - name: agent
          image: registry.example/your-agent:1.0.0
          securityContext:
            # Any user but the guard's, who gets past the seal.
            runAsUser: 1000
          lifecycle:
            # Outlasts the guard's pause and its 20 seconds for open calls.
            preStop:
              sleep: {seconds: 26}
        - name: guard
          image: registry.example/a2a-guard:0.2.0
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
            runAsUser: 65532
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
