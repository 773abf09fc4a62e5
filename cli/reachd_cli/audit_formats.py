"""Converts audit records to CSV rows and OCSF events, for other programs."""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from reachd._version import installed_version
from reachd_cli.terminal import csv_cell

Record = Mapping[str, Any]
COLUMNS = (
    "seq",
    "at",
    "event",
    "decision",
    "principal",
    "user",
    "action",
    "target",
    "task_id",
    "detail",
    "digest",
    "hash",
)
PAYLOAD_COLUMNS = ("args", "result", "message")
_API_ACTIVITY, _OTHER = 6003, 99
_FAILURES = {
    "login.failed",
    "request.busy",
    "config.rejected",
    *(f"task.{it}" for it in ("denied", "failed", "rejected", "expired")),
}
_VERDICTS = {"allow": (1, "Allowed"), "deny": (2, "Denied"), "approve": (_OTHER, "Awaiting approval")}
_PRODUCT = {"name": "Agent-Reach", "vendor_name": "Agent-Reach", "version": installed_version()}


def as_cells(record: Record) -> list[str]:
    """Return a record's CSV cells: `COLUMNS`, and then `PAYLOAD_COLUMNS` if it was read with its payload."""
    values = [record[name] for name in COLUMNS]
    if "payload" in record:
        values += [(record["payload"] or {}).get(name) for name in PAYLOAD_COLUMNS]
    return [csv_cell(json.dumps(value) if isinstance(value, dict) else value) for value in values]


def as_ocsf(record: Record) -> dict[str, Any]:
    """Return a record as an API Activity event of OCSF 1.3, with the profile for security controls."""
    event, detail = record["event"], record["detail"]
    verdict, verdict_name = _VERDICTS.get(record["decision"], (0, "Unknown"))
    return _without_empty_values(
        {
            "category_uid": _API_ACTIVITY // 1000,
            "class_uid": _API_ACTIVITY,
            "activity_id": _OTHER,
            "activity_name": event,
            "type_uid": _API_ACTIVITY * 100 + _OTHER,
            "time": round(datetime.fromisoformat(record["at"]).timestamp() * 1000),
            "severity_id": 2 if event in _FAILURES else 1,
            "status_id": 2 if event in _FAILURES else 1 if event == "task.succeeded" else 0,
            "status_code": detail.get("code"),
            "action_id": verdict,
            "action": verdict_name,
            "actor": {
                "app_name": record["principal"] or "(controller)",
                "user": {"name": record["user"] or record["principal"]},
            },
            "src_endpoint": {"name": detail.get("peer") or record["principal"] or "(controller)"},
            "api": {"operation": record["action"] or event, "request": {"uid": record["task_id"]}},
            "resources": record["target"] and [{"name": record["target"]}],
            "metadata": {
                "version": "1.3.0",
                "profiles": ["security_control"],
                "product": _PRODUCT,
                "uid": record["hash"],
                "sequence": record["seq"],
                "correlation_uid": detail.get("trace_id") or record["task_id"],
            },
            "unmapped": detail,
            "raw_data": record.get("payload") and json.dumps(record["payload"]),
        }
    )


def _without_empty_values(fields: Mapping[str, Any]) -> dict[str, Any]:
    filled = {key: _without_empty_values(it) if isinstance(it, Mapping) else it for key, it in fields.items()}
    return {key: it for key, it in filled.items() if it not in (None, "", {})}
