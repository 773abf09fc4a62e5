"""High availability, in which several controllers share one PostgreSQL store.

Start with `membership`, which tracks who is alive and routes each call to the controller that must serve it. `peer_rpc`
carries those calls, and `certificate` authenticates them. `agreement` refuses a controller with other keys or storage.
`core/placement.py` decides which assignment a request needs.
"""
