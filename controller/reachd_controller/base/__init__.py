"""The controller's lowest layer, which imports nothing from the others.

Start with `errors`, which defines `Refusal` and its codes, and `arguments`, which parses a request's arguments.
`time_slicing`, `memory_budget` and `bulk_work` keep one caller's load from costing another caller time or memory. The
other modules are small and stand alone: clocks, periodic jobs, paging, templates, keys and file watching.
"""
