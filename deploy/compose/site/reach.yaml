# The controller's configuration. Edits here and in policy.yaml take effect within a second.
version: 1
# compose.yaml publishes both ports on loopback alone. Add `tls` before you publish them further.
listen: 0.0.0.0:7420
http: {listen: "0.0.0.0:7421", url: "http://127.0.0.1:7421"}
allow_plaintext: true
store: postgresql://reach@/reach?host=/run/postgresql
state: /var/lib/reach

principals:
  agent: {roles: [agent], may_name_users: true, user_roles: [agent]}
  operator: {roles: [operator]}
  auditor: {roles: [auditor]}

devices:
  broker: {url: "mqtt://broker", password_file: /var/lib/reach/broker.password, allow_plaintext: true}
