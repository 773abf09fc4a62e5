# Two controllers, which share no volume. Apply sandboxes.yaml first: it has their namespace and their rights.
# See docs/guides/deploy.md.
apiVersion: apps/v1
kind: Deployment
metadata: {name: controller, namespace: reach}
spec:
  replicas: 2
  selector: {matchLabels: {app: reach-controller}}
  # Two versions never share a store.
  strategy: {type: Recreate}
  template:
    metadata: {labels: {app: reach-controller}}
    spec:
      serviceAccountName: controller
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controller
          image: registry.example/reachd-controller:0.1.0
          env:
            - {name: PGPASSWORD, valueFrom: {secretKeyRef: {name: store, key: password}}}
            - {name: S3_SECRET_KEY, valueFrom: {secretKeyRef: {name: storage, key: secret-key}}}
          ports:
            - {name: grpc, containerPort: 7420}
            - {name: http, containerPort: 7421}
            - {name: cluster, containerPort: 7422}
          # Not /readyz, which fails at every controller while the store is unreachable. A stop must still arrive then.
          # With `tls.client_ca` make the second a tcpSocket too, since a probe has no certificate.
          startupProbe: {tcpSocket: {port: grpc}, periodSeconds: 2, failureThreshold: 300}
          livenessProbe: {httpGet: {scheme: HTTPS, port: http, path: /healthz}, timeoutSeconds: 5}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/reach, readOnly: true}
            - {name: tls, mountPath: /etc/reach-tls, readOnly: true}
            - {name: keys, mountPath: /etc/reach-keys, readOnly: true}
            - {name: state, mountPath: /var/lib/reach}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: config}}
        - {name: tls, secret: {secretName: tls, defaultMode: 0440}}
        - {name: keys, secret: {secretName: keys, defaultMode: 0440}}
        - {name: state, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata: {name: controller, namespace: reach}
spec:
  selector: {app: reach-controller}
  ports:
    - {name: grpc, port: 7420}
    - {name: http, port: 7421}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: controller, namespace: reach}
spec:
  podSelector: {matchLabels: {app: reach-controller}}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: grpc}, {port: http}]
    - ports: [{port: cluster}]
      from: [{podSelector: {matchLabels: {app: reach-controller}}}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: controller, namespace: reach}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app: reach-controller}}
