# The namespace in which sandboxes run, and all that a controller may do in the cluster. Put nothing else in it: whoever
# may create pods there can read its secrets.
apiVersion: v1
kind: Namespace
metadata:
  name: reach-sandboxes
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: deny-all, namespace: reach-sandboxes}
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
---
# The canary runs no job and only listens. It is open to sandboxes, so that what stops them is their own egress rule.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: open-canary, namespace: reach-sandboxes}
spec:
  podSelector: {matchLabels: {reachd.canary: "true"}}
  policyTypes: [Ingress]
  ingress:
    - from: [{podSelector: {}}]
---
apiVersion: v1
kind: Namespace
metadata:
  name: reach
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: controller, namespace: reach}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: run-sandboxes, namespace: reach-sandboxes}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, get, list, delete]}
  - {apiGroups: [""], resources: [pods/exec], verbs: [get, create]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: run-sandboxes, namespace: reach-sandboxes}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: run-sandboxes}
subjects:
  - {kind: ServiceAccount, name: controller, namespace: reach}
