"""Keeps a masked value hidden when it is passed on, unmasked, to a later step or to an inverse.

Such a task is concealed. Its caller is not shown its arguments. Its output is masked as its sources were, and the
passed values are removed from it too. The task stores which arguments and which masks, as JSON.
"""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from reachd_controller.base import references
from reachd_controller.config.guards import Mask
from reachd_controller.model.catalog_entry import CatalogEntry
from reachd_controller.results.masking import Masker


def fill(
    template: Mapping[str, Any], real: Mapping[str, Any], shown: Mapping[str, Any], source: CatalogEntry, inherited: str
) -> tuple[dict[str, Any], str]:
    """Fill a template of arguments from the `real` values, and return the arguments with their concealment.

    The concealment is empty if the caller could have made the same arguments from the `shown` values. `inherited` is
    the concealment of the task that the values come from. Raises `references.Unresolved`.
    """
    args = references.fill(template, real)
    names = [
        name
        for name, part in template.items()
        if any(references.each(part)) and (inherited or references.fill_or_null(part, shown) != args[name])
    ]
    if not names:
        return args, ""
    masks = [*_masks_within(source), *([Mask(**json.loads(inherited)["mask"])] if inherited else [])]
    return args, json.dumps({"args": names, "mask": Mask.union(masks).model_dump(exclude={"exempt"})})


def _masks_within(entry: CatalogEntry) -> Iterable[Mask]:
    yield entry.mask
    for child in entry.children:
        yield from _masks_within(child)


def masker_for(entry: CatalogEntry, concealed: str, args: Mapping[str, Any]) -> Masker | None:
    """Return the masker for a task's output, given its stored concealment, or None if nothing needs masking."""
    if entry.is_parent:  # Its children's output is masked already, and their files must stay as they are.
        return Masker(Mask(fields=entry.mask.fields), entry.action.verbatim_fields) if entry.mask.fields else None
    if not concealed:
        return Masker(entry.mask, entry.action.verbatim_fields) if entry.mask.fields or entry.mask.detect else None
    terms = json.loads(concealed)
    mask = Mask.union([entry.mask, Mask(**terms["mask"])])
    return Masker(mask, entry.action.verbatim_fields, hidden=[args.get(name) for name in terms["args"]])
