"""Prepares results for a model to read: masked, summarised and in pages. Nothing here does I/O.

Start with `masking`, which uses `detectors` to find personal data and `literals` to remove known values. `concealment`
keeps masked values hidden when they are passed to another task. `withholding` covers files, which must not be altered.
`summary` and `pages` shorten large results.
"""
