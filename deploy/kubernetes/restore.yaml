# A pod in which to run `reach restore` while the controllers are stopped. It has their configuration and secrets.
# Name your image below. See docs/guides/backup.md.
#
# To take a backup, which you keep apart from the keys:
#
#   umask 077
#   kubectl -n reach exec deployment/controller -- sh -c 'reach backup /tmp/b >&2 && cat /tmp/b && rm /tmp/b' > backup.db
#
# To restore it:
#
#   kubectl -n reach scale deployment/controller --replicas 0
#   kubectl -n reach wait --for=delete pod -l app=reach-controller --timeout 60s
#   kubectl apply -f restore.yaml && kubectl -n reach wait --for=condition=Ready pod/restore
#   kubectl -n reach exec -i restore -- reach restore - --replace < backup.db
#   kubectl delete -f restore.yaml
#   kubectl -n reach scale deployment/controller --replicas 2
#
# To leave a shared volume, first copy out its keys, and make the secret `keys` from them:
#
#   umask 077 && mkdir keys
#   kubectl -n reach exec deployment/controller -- sh -c 'cd /var/lib/reach && tar -c *.key' | tar -x -C keys
#   reach keys create keys
#
# Then update the ConfigMap, and follow the steps of a restore with two changes. Give this pod the old volume, as
# `{name: state, persistentVolumeClaim: {claimName: state}}`, and run `reach move-state` in place of `reach restore`.
# Apply controller.yaml, and delete the claim.
apiVersion: v1
kind: Pod
metadata: {name: restore, namespace: reach}
spec:
  serviceAccountName: controller
  automountServiceAccountToken: false
  enableServiceLinks: false
  restartPolicy: Never
  terminationGracePeriodSeconds: 1
  securityContext:
    runAsNonRoot: true
    runAsUser: 10001
    runAsGroup: 10001
    fsGroup: 10001
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: restore
      image: registry.example/reachd-controller:0.1.0
      command: [sleep, infinity]
      env:
        - {name: PGPASSWORD, valueFrom: {secretKeyRef: {name: store, key: password}}}
        - {name: S3_SECRET_KEY, valueFrom: {secretKeyRef: {name: storage, key: secret-key}}}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: config, mountPath: /etc/reach, readOnly: true}
        - {name: keys, mountPath: /etc/reach-keys, readOnly: true}
        - {name: state, mountPath: /var/lib/reach}
        - {name: tmp, mountPath: /tmp}
  volumes:
    - {name: config, configMap: {name: config}}
    - {name: keys, secret: {secretName: keys, defaultMode: 0440}}
    - {name: state, emptyDir: {}}
    - {name: tmp, emptyDir: {}}
