"""Whose rows they are, in any table that has a principal and a user."""

from sqlalchemy import ColumnElement, Table, true

from reachd_adapters import Caller


def owned_by(table: Table, owner: Caller | None) -> ColumnElement[bool]:
    """With no `owner`, everyone's."""
    return (table.c.principal == owner.principal) & (table.c.user == owner.user) if owner else true()


def of_user(table: Table, user: str, principal: str | None) -> ColumnElement[bool]:
    """Under one principal, or under all."""
    return owned_by(table, Caller(principal, user)) if principal else table.c.user == user
