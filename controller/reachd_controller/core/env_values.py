"""Keeps the values of environment variables out of the store and out of listings.

Callers pass keys and passwords to their scripts in `env`. So before arguments are stored, each such value is replaced
by `{"$encrypted": ...}`. The audit chain covers that form, and verifies without the key. The values are decrypted only
to run a task, or to show it to one of its approvers. Everyone else sees `[hidden]` beside each name.

These count as such values:

- each member of an object called `env`, at any depth, since a schedule or a trigger holds another call's arguments;
- the whole `env` of a run, if its caller gave a list or a string by mistake;
- each input that a workflow passes on to an `env`.
"""

import base64
import hashlib
import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from nacl.exceptions import CryptoError
from nacl.secret import SecretBox

from reachd_controller.base import references
from reachd_controller.base.arguments import canonical
from reachd_controller.base.errors import Code, Refusal, SetupError, shown
from reachd_controller.base.keys import KeyFile
from reachd_controller.config.plans import Workflow

HIDDEN = "[hidden]"
_ENV, _ENCRYPTED = "env", "$encrypted"
ENCRYPTED_MARK = f'"{_ENCRYPTED}":'
_SANDBOX_ACTIONS = ("sandbox.", "workspace.", "processes.")
# In canonical JSON, a quote inside a string is escaped, so this finds only keys.
_MAY_HOLD_VALUES = re.compile(r'"[Ee][Nn][Vv]":(?!\{\})|"args":"|"\$encrypted":')


class EnvValues:
    """Encrypts, decrypts and hides the environment values in an action's arguments."""

    def __init__(self, key_file: KeyFile, workflows: Mapping[str, Workflow]) -> None:
        self._key_file = key_file
        self._workflows = workflows
        self._inputs = {name: inputs for name in workflows if (inputs := set(_inputs_for_env(workflows, name)))}

    def encrypt(self, action: str, args_json: str) -> str:
        """Return canonical arguments in the form in which they are stored. Raises `Refusal` if the key is unusable."""
        if not self._may_hold_values(action, args_json):
            return args_json
        args = json.loads(args_json)
        if not self._values(action, args):
            return args_json
        box = SecretBox(self._key(b"encrypt"))

        def encrypted(value: Any) -> dict[str, str]:
            return {_ENCRYPTED: base64.b64encode(box.encrypt(canonical(value).encode())).decode()}

        return canonical(self._replace(action, args, encrypted))

    def decrypt(self, stored_json: str) -> str:
        """Return the arguments that were stored. Raises `Refusal` if the key is not the one that encrypted them."""
        if not is_encrypted(stored_json):
            return stored_json
        try:
            box = SecretBox(self._key(b"encrypt"))

            def decrypted(members: dict[str, Any]) -> Any:
                is_a_value = _ENCRYPTED in members
                return json.loads(box.decrypt(base64.b64decode(members[_ENCRYPTED]))) if is_a_value else members

            return canonical(json.loads(stored_json, object_hook=decrypted))
        except (CryptoError, TypeError, ValueError):
            name = self._key_file.path.name
            message = f"Its `env` was encrypted with another {name} than the present one. Restore that, or ask again."
            raise Refusal(Code.SECRET_UNAVAILABLE, message) from None

    def hide(self, action: str, args: Any) -> Any:
        """Return parsed arguments, stored or not, with `[hidden]` in place of each value."""
        hidden = self._replace(action, args, lambda value: HIDDEN)
        return {_ENCRYPTED: HIDDEN} if hidden == HIDDEN else hidden  # Arguments stay an object, whatever their keys.

    def hide_in_call(self, call: Mapping[str, Any]) -> dict[str, Any]:
        """Hide the values in the `args` of a task, a schedule or a step, as a result shows those."""
        return {**call, "args": self.hide(call["action"], call["args"])}

    def hide_json(self, action: str, args_json: str | None) -> str | None:
        """Do as `hide` does, for arguments that are JSON text."""
        if args_json is None or not self._may_hold_values(action, args_json):
            return args_json
        return canonical(self.hide(action, json.loads(args_json)))

    def hide_in_message(self, action: str, args: Mapping[str, Any], message: str) -> str:
        """Take the values out of a denial or a validation error, which quotes one as "NAME is VALUE"."""
        if self._values(action, args):
            for value in _differences(args, self.hide(action, args)):
                message = message.replace(f" is {shown(value)}", f" is {HIDDEN}")
        return message

    def fingerprint(self, action: str, args_json: str) -> str:
        """Return text that is equal for equal arguments, and against which no guess at a value can be checked."""
        if not self._may_hold_values(action, args_json):
            return args_json
        try:
            return hashlib.blake2b(args_json.encode(errors="replace"), key=self._key(b"fingerprint")).hexdigest()
        except Refusal:  # With no usable key, requests that have values are refused, and all count as the same.
            return ""

    def _may_hold_values(self, action: str, args_json: str) -> bool:
        """Check without parsing, since most arguments have no such value and some are many megabytes."""
        may_call_a_workflow = action in self._inputs or (bool(self._inputs) and '"action":' in args_json)
        return may_call_a_workflow or bool(_MAY_HOLD_VALUES.search(args_json))

    def _values(self, action: str, args: Any) -> list[Any]:
        found: list[Any] = []
        self._replace(action, args, found.append)
        return found

    def _replace(self, action: object, node: Any, change: Callable[[Any], Any]) -> Any:
        """Apply `change` to each value within `node`, which is the arguments of `action` if that is a name."""
        if isinstance(node, list | tuple):
            return [self._replace(None, element, change) for element in node]
        if not isinstance(node, Mapping):
            return node
        # A caller's own `$encrypted` is encrypted again, so that nobody can have a stolen value decrypted for them.
        if _ENCRYPTED in node:
            return change(node)
        changed = {}
        for name, member in node.items():
            if _is_reference(member):
                changed[name] = member
            elif name.lower() == _ENV and isinstance(member, Mapping):
                is_well_formed = not any(key == _ENCRYPTED or "=" in key for key in member)
                by_name = ((key, it if _is_reference(it) else change(it)) for key, it in member.items())
                changed[name] = dict(by_name) if is_well_formed else change(member)
            elif self._is_secret(action, name) or _is_a_call_as_text(node, name):
                changed[name] = change(member)
            else:
                changed[name] = self._replace(node.get("action") if name == "args" else None, member, change)
        return changed

    def _is_secret(self, action: object, name: str) -> bool:
        """Return whether a whole argument is secret. An undeclared workflow input is, as it may be a mistyped one."""
        if isinstance(action, str) and action in self._inputs:
            return name in self._inputs[action] or name not in self._workflows[action].input
        return name.lower() == _ENV and isinstance(action, str) and action.startswith(_SANDBOX_ACTIONS)

    def _key(self, purpose: bytes) -> bytes:
        try:
            secret = self._key_file.load().secret
        except SetupError as error:
            raise Refusal(Code.SECRET_UNAVAILABLE, f"`env` cannot be stored or read. {error}") from None
        return hashlib.blake2b(purpose, key=bytes.fromhex(secret), person=b"reachd env", digest_size=32).digest()


def is_encrypted(stored_json: str) -> bool:
    """Return whether stored arguments contain an encrypted value."""
    return ENCRYPTED_MARK in stored_json


def _is_a_call_as_text(node: Mapping[str, Any], name: str) -> bool:
    """Return whether a nested call's `args` is a string of JSON, as models often write it.

    Such a call is refused, but it may hold an `env`.
    """
    return name == "args" and "action" in node and isinstance(node[name], str)


def _differences(real: Any, hidden: Any) -> Iterator[Any]:
    """Yield each part of `real` that is hidden, lies within what is hidden, or holds it."""
    if real != hidden:
        yield real
        members = real if isinstance(real, dict) else dict(enumerate(real)) if isinstance(real, list) else {}
        is_all_hidden = hidden in (HIDDEN, {_ENCRYPTED: HIDDEN})
        for key, member in members.items():
            yield from _differences(member, HIDDEN if is_all_hidden else hidden[key])


def _is_reference(value: Any) -> bool:
    """Return whether this is a trigger's placeholder, such as `{"$from": "event.value"}`.

    A placeholder holds no value yet, and must stay readable to be filled in.
    """
    is_of_the_form = isinstance(value, Mapping) and list(value) in ([references.KEY], [references.AS_JSON])
    return is_of_the_form and all(isinstance(path, str) and path.startswith("event.") for path in value.values())


def _inputs_for_env(workflows: Mapping[str, Workflow], name: str) -> Iterator[str]:
    """Yield the inputs that a workflow passes to an `env`, directly or through another workflow."""
    steps = workflows[name].steps
    for call in (*steps, *(step.undo for step in steps if step.undo)):
        inner = set(_inputs_for_env(workflows, call.action)) if call.action in workflows else set()
        for place, path in references.each(call.args):
            if (_ENV in place or inner.intersection(place[:1])) and path.startswith("input."):
                yield path.split(".")[1]
