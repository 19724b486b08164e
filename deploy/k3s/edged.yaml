# One daemon on each node that is labelled edged=true. See docs/fleet.md for the image and the secret.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: edged
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: edged}
  template:
    metadata:
      labels: {app.kubernetes.io/name: edged}
    spec:
      nodeSelector: {edged: "true"}
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 70  # above drain_seconds
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: edged
          image: localhost/edged:latest
          imagePullPolicy: Never  # imported on each node; name your registry here if you have one
          env:
            - {name: EDGED_TLS_CERTIFICATE, value: /etc/edged-credentials/certificate.pem}
            - {name: EDGED_TLS_KEY, value: /etc/edged-credentials/key.pem}
            - {name: EDGED_TOKEN_FILE, value: /etc/edged-credentials/token}
            - {name: EDGED_ADMIN_TOKEN_FILE, value: /etc/edged-credentials/admin-token}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: http, containerPort: 8051}
          # HTTP, as Kubernetes's gRPC probes cannot speak TLS. The daemon listens before its models'
          # trials, so a long first start makes it unready, never dead.
          startupProbe:
            httpGet: {path: /healthz, port: http, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: HTTPS}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          # The daemon takes its memory budget from this limit. A CPU limit would only add pauses.
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: credentials, mountPath: /etc/edged-credentials, readOnly: true}
            - {name: models, mountPath: /var/lib/edged/models, readOnly: true}
            - {name: cache, mountPath: /var/cache/edged}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: credentials
          secret: {secretName: edged, defaultMode: 288}  # 0440
        - name: models
          hostPath: {path: /var/lib/edged/models, type: DirectoryOrCreate}
        - {name: cache, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
# Headless: its name gives every ready pod's address, so clients balance each request, not each connection.
apiVersion: v1
kind: Service
metadata:
  name: edged
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: edged}
  ports:
    - {name: grpc, port: 50051}
    - {name: http, port: 8051}
