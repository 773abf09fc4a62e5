# Nothing runs unless a rule allows it. Order does not matter, and a deny rule overrides all others.
version: 1
rules:
  - id: agents-run-code
    effect: allow
    roles: [agent]
    actions: [sandbox.run]
    targets: ["*"]
    args:
      timeout_s: {max: 60}

  # Whoever may run code in a workspace can reach all of its files, whatever bounds the `files.*` actions have.
  # The 60 s limit above does not apply here: a job in a workspace may run for as long as its profile allows.
  - id: agents-use-workspaces
    effect: allow
    roles: [agent]
    actions: ["workspace.*", "files.*", "processes.*", workspaces.list, snapshots.list, snapshots.delete]

  # No wildcard grants these. A page from a workspace runs in the browser that opens it, with that browser's network.
  - id: agents-open-ports
    effect: allow
    roles: [agent]
    actions: [workspace.forward, workspace.preview]
    args:
      lifetime_s: {max: 14400}

  # No sandbox reaches the network without a rule such as this:
  # - id: agents-install-packages
  #   effect: allow
  #   roles: [agent]
  #   actions: [network.connect]
  #   args:
  #     host: {hosts: [packages.example.org]}
  #     port: {one_of: [443]}

  # Each firing passes the gate as the agent, so a schedule can do nothing that its owner cannot.
  - id: agents-schedule
    effect: allow
    roles: [agent]
    actions: [schedules.create, schedules.list, schedules.delete]

  - id: agents-look-for-actions
    effect: allow
    roles: [agent]
    actions: [actions.search]

  # What a device can do is granted by its own name, as in `actions: [relay.set]`.
  - id: everyone-sees-devices
    effect: allow
    roles: [agent, operator, auditor]
    actions: [devices.list, device.read, device.history, device.wait]
  - id: anyone-at-work-may-stop
    effect: allow
    roles: [agent, operator]
    actions: [device.stop]
  - id: operators-clear
    effect: allow
    roles: [operator]
    actions: [device.clear]

  # Each call made by a fleet call, a trigger or a desired state passes the gate separately, as its owner.
  - id: anyone-at-work-may-automate
    effect: allow
    roles: [agent, operator]
    actions: [fleet.call, fleet.plan, triggers.create]
  - id: agents-manage-their-own-automation
    effect: allow
    roles: [agent]
    actions: [fleet.status, triggers.list, triggers.delete, desired.set, desired.list, desired.delete]

  - id: operators-manage
    effect: allow
    roles: [operator]
    actions: [
      approvals.list, approvals.read, approvals.approve, approvals.reject,
      controller.halt, controller.resume, controller.halts, budgets.reset,
      tasks.list, tasks.read, tasks.cancel, tasks.resolve,
      tokens.list, tokens.revoke, audit.list, catalog.export,
      devices.accept, edges.list, edges.create, edges.rotate, edges.revoke, edges.delete,
      secrets.list, secrets.set, secrets.delete, workers.list, questions.list, questions.answer,
    ]
    targets: [controller]

  # Without the bound on `everyone`, a rule grants these actions only on the caller's own items.
  - id: operators-manage-all-automation
    effect: allow
    roles: [operator]
    actions: [
      schedules.list, schedules.delete, fleet.status, triggers.list, triggers.delete,
      desired.set, desired.list, desired.delete,
    ]
    args:
      everyone: {one_of: [false, true]}

  # A purge cannot be undone. With a second operator, make this an `approve` rule.
  - id: operators-purge  # check: accept dangerous-without-approval
    effect: allow
    roles: [operator]
    actions: [users.purge, principals.purge]
    targets: [controller]

  - id: overseers-look
    effect: allow
    roles: [operator, auditor]
    actions: [
      controller.status, controller.metrics, policy.matrix, policy.explain, audit.status, audit.verify,
      workspaces.survey,
    ]
    targets: [controller]

  # Whoever can issue a principal's token can act as it, so this names the principals.
  - id: operators-issue-agent-tokens
    effect: allow
    roles: [operator]
    actions: [tokens.create]
    targets: [controller]
    args:
      principal: {one_of: [agent]}

  - id: auditors-read
    effect: allow
    roles: [auditor]
    actions: [
      audit.list, audit.checkpoint, audit.version, audit.requests, audit.payloads,
      tasks.list, tasks.read, approvals.list, approvals.read,
      controller.halts, tokens.list, edges.list, secrets.list, workers.list, catalog.export,
    ]
    targets: [controller]
  - id: auditors-see-all-automation
    effect: allow
    roles: [auditor]
    actions: [schedules.list, fleet.status, triggers.list, desired.list]
    args:
      everyone: {one_of: [false, true]}
