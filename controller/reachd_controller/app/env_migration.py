"""Migrates the schedules and triggers that version 0.1.0 stored with `env` values in the clear.

This cannot be a migration of the schema, because it needs `secrets.key`.
"""

from contextlib import suppress

from sqlalchemy import select

from reachd_controller.base.errors import Refusal
from reachd_controller.core.env_values import EnvValues, is_encrypted
from reachd_controller.store.batch import Batch
from reachd_controller.store.tables import schedules, triggers


def encrypt_env_values(batch: Batch, env_values: EnvValues) -> None:
    """Encrypt the `env` values of each schedule and trigger that still has them in the clear."""
    for table in (schedules, triggers):
        for row_id, spec in batch.connection.execute(select(table.c.id, table.c.spec)).all():
            with suppress(Refusal):  # A damaged key must not keep the controller from starting.
                if not is_encrypted(spec) and (stored := env_values.encrypt(f"{table.name}.create", spec)) != spec:
                    batch.connection.execute(table.update().where(table.c.id == row_id).values(spec=stored))
