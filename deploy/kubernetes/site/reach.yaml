# The configuration for controller.yaml. Name your own database, bucket and registry.
version: 1
listen: 0.0.0.0:7420
http: {listen: "0.0.0.0:7421", url: "https://controller.reach.svc:7421"}
cluster: {listen: "0.0.0.0:7422"}
tls: {certificate: /etc/reach-tls/tls.crt, key: /etc/reach-tls/tls.key}
store: postgresql://reach@db.example/reach?sslmode=verify-full&sslrootcert=/etc/ssl/certs/ca-certificates.crt
state: /var/lib/reach  # Each pod has its own, which holds nothing that must last.
keys: /etc/reach-keys
storage:
  s3: {url: "https://s3.example", bucket: reach, access_key: reach, secret_key: "${secret:storage}"}
secrets:
  storage: {env: S3_SECRET_KEY, targets: [controller]}
disk: {total_mb: 20480}

principals:
  agent: {roles: [agent], may_name_users: true, user_roles: [agent]}
  operator: {roles: [operator]}
  auditor: {roles: [auditor]}

engine: {kind: kubernetes}
profiles:
  python: {image: "registry.example/reachd-python:1", warm: 4}
  data: false
  node: false
