# The configuration for controller.yaml. Name your own database and registry.
version: 1
listen: 0.0.0.0:7420
http: {listen: "0.0.0.0:7421", url: "https://controller.reach.svc:7421"}
cluster: {listen: "0.0.0.0:7422"}
tls: {certificate: /etc/reach-tls/tls.crt, key: /etc/reach-tls/tls.key}
store: postgresql://reach@db.example/reach?sslmode=verify-full&sslrootcert=/etc/ssl/certs/ca-certificates.crt
state: /var/lib/reach

principals:
  agent: {roles: [agent], may_name_users: true, user_roles: [agent]}
  operator: {roles: [operator]}
  auditor: {roles: [auditor]}

engine: {kind: kubernetes}
profiles:
  python: {image: "registry.example/reachd-python:1", warm: 4}
  data: false
  node: false
