"""Finds probable mistakes in a valid policy. `CODES` lists the kinds of finding."""

import difflib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from rapidfuzz import process
from rapidfuzz.distance import Indel

from reachd_adapters import Risk
from reachd_controller.analysis.approvers import shortages
from reachd_controller.analysis.exact.circuit import Undecided
from reachd_controller.analysis.exact.influence import Goal, Influence
from reachd_controller.analysis.exact.request_space import representative_actions
from reachd_controller.analysis.static_catalog import StaticCatalog, TargetAction
from reachd_controller.base.errors import suggest
from reachd_controller.model.catalog_entry import CONTROLLER
from reachd_controller.policy.constraint import Constraint
from reachd_controller.policy.other_callers import OVERSIGHT_ACTIONS
from reachd_controller.policy.rules import STOP, Policy, Rule, Who

Level = Literal["error", "warning", "note"]
CODES = {
    "invalid": "The file does not load. This is an error.",
    "cannot-start": (
        "The controller would refuse to start on these files. This is an error. Given `reach.yaml`, the check "
        "covers the TLS files, the signing key, the state folder, the settings of adapters and local devices, and "
        "the policy that it names. It opens no port and starts no adapter, and is skipped if the catalog is an "
        "export. `--without-keys` skips the TLS files and the key, which a checkout does not have."
    ),
    "unknown-name": (
        "A rule names an action, target, label, role or principal that does not exist. The message gives the "
        "nearest name that does. This is an error, or a warning for a glob or a label. With no catalog, an action "
        "that could be a device's is a note."
    ),
    "unknown-argument": (
        "A rule tests an argument that its action does not have. This is an error, or a warning if only some of the "
        "rule's actions lack the argument."
    ),
    "never-matches": (
        "No request can meet a rule. This is an error. It is a warning for a wildcard, such as `audit.*`, that "
        "matches only actions that must be granted by name."
    ),
    "unapprovable": (
        "Too few people can approve what a rule holds for approval. The rule has fewer approvers than its `count`. "
        "Only those who are allowed `approvals.approve` count, and the requester does not. This is an error, or a "
        "warning if only some requesters are affected."
    ),
    "shadowed": "Removing a rule would change no decision. This is a warning, or a note for a `deny` rule.",
    "dangerous-without-approval": (
        "A dangerous action can run with no approval. This is a warning. Make the rule an `approve` rule."
    ),
    "unbounded-argument": (
        "An action with side effects is allowed with any value of an argument. The rule leaves a number or text to "
        "the action's schema. This is a warning."
    ),
    "poor-description": (
        "A model is told too little to choose an action. The action is described in under three words. This is a "
        "warning."
    ),
    "confusable-description": "A model is told almost the same of two actions. This is a warning.",
    "invariant": (
        "A request breaks an invariant. The invariants come from the file in `--invariants`. This is an error."
    ),
    "undecided": (
        "A question is past the limits of the analysis. `reach policy diff --help` lists those limits. This is a "
        "warning, or an error for an invariant."
    ),
}
"""The meaning of each kind of finding. The first sentence is also its short description in SARIF."""
_MIN_WORDS, _SIMILARITY_THRESHOLD = 3, 0.92
_ROUNDING = 1e-9
_WORTH_BOUNDING = {
    "tokens.create": ["principal"],
    "network.connect": ["host", "port"],
    "fleet.call": [],  # Each call that it makes passes the gate by itself.
    "workspace.forward": ["lifetime_s"],
    "workspace.preview": ["lifetime_s"],
}


@dataclass(frozen=True)
class Finding:
    """One problem, with the id of the rule that has it, if it belongs to a rule."""

    level: Level
    code: str
    message: str
    rule: str | None = None
    key: Sequence[str | int] = ()
    """The path of keys to the problem within the rule."""


def lint(policy: Policy, catalog: StaticCatalog) -> list[Finding]:
    """Return the findings about the whole policy, then about each rule, and then about the actions' descriptions."""
    findings = [
        each for rule in policy.rules for each in (*check_rule(rule, catalog), *_ineffective_wildcards(rule, catalog))
    ]
    try:
        mistaken = {each.rule for each in findings if each.level == "error"}
        findings += [each for each in _rule_effects(policy, catalog) if each.rule not in mistaken]
    except Undecided as why:
        findings.append(Finding("warning", "undecided", f"Shadowed rules were not looked for: {why}."))
    mistaken = {each.rule for each in findings if each.level == "error"}
    findings += [
        Finding("error" if each.is_for_everyone else "warning", "unapprovable", each.message, each.rule, ["approvers"])
        for each in shortages(policy, catalog)
        if each.rule not in mistaken
    ]
    order = {rule.id: number for number, rule in enumerate(policy.rules)}
    return sorted(findings, key=lambda each: order.get(each.rule or "", -1)) + list(_descriptions(catalog))


def check_rule(rule: Rule, catalog: StaticCatalog) -> list[Finding]:
    """Check the names and arguments of one rule against the catalog. This needs no solver."""
    return [*_names(rule, catalog), *_arguments(rule, catalog)]


def _ineffective_wildcards(rule: Rule, catalog: StaticCatalog) -> Iterator[Finding]:
    """Report each wildcard, such as `audit.*`, whose only low-risk actions are those that must be granted by name."""
    for number, pattern in enumerate(rule.actions if rule.effect == "allow" else ()):
        low = catalog.low_risk_actions(pattern) if "*" in pattern else set()
        if low and low <= OVERSIGHT_ACTIONS:
            message = (
                f"{pattern} grants nothing. Name the actions that show other callers' data: {', '.join(sorted(low))}."
            )
            yield Finding("warning", "never-matches", message, rule.id, ["actions", number])


def _names(rule: Rule, catalog: StaticCatalog) -> Iterator[Finding]:
    def check(kind: str, key: Sequence[str], patterns: Iterable[str] | None) -> Iterator[Finding]:
        known = catalog.known_names[kind]
        for number, pattern in enumerate(patterns or ()):
            if known.matching(pattern):
                continue
            location: Sequence[str | int] = key if kind == "label" else [*key, number]
            if catalog.is_known or _is_probable_typo(pattern, catalog):
                level: Level = "warning" if "*" in pattern or kind == "label" else "error"
                yield Finding(
                    level,
                    "unknown-name",
                    f"There is no {kind} {pattern}. {suggest(pattern, known.names)}",
                    rule.id,
                    location,
                )
            else:
                yield Finding(
                    "note", "unknown-name", f"{pattern} is not built in. Give a catalog to check it.", rule.id, location
                )

    yield from check("action", ["actions"], rule.actions)
    if catalog.is_known:
        yield from check("target", ["targets"], rule.targets)
        yield from check("label", ["labels"], (f"{key}={it}" for key, it in (rule.labels or {}).items()))
        for key, who in (([], rule), (["approvers"], rule.approvers or Who())):
            yield from check("role", [*key, "roles"], who.roles)
            yield from check("principal", [*key, "principals"], who.principals)


def _is_probable_typo(action: str, catalog: StaticCatalog) -> bool:
    """Return whether an unknown action looks like a misspelt built-in one, rather than a device's or an adapter's."""
    shares_a_prefix = any(name.partition(".")[0] == action.partition(".")[0] for name in catalog.actions)
    return shares_a_prefix or bool(difflib.get_close_matches(action, catalog.actions, 1, 0.9))


def _arguments(rule: Rule, catalog: StaticCatalog) -> Iterator[Finding]:
    target_actions = catalog.distinct_target_actions(rule)
    for name in rule.args:
        lacking = sorted(
            {target_action.action for target_action in target_actions if not target_action.has_argument(name)}
        )
        if lacking:
            effect = "is not granted" if rule.effect == "allow" else "is always restricted"
            known = {each for target_action in target_actions for each in target_action.schema.get("properties", ())}
            is_nowhere = not any(target_action.has_argument(name) for target_action in target_actions)
            message = f"{', '.join(lacking[:3])}{', ...' * (len(lacking) > 3)} has no argument {name}, and so {effect}."
            message += f" {suggest(name, known)}" * is_nowhere
            yield Finding("error" if is_nowhere else "warning", "unknown-argument", message, rule.id, ["args", name])
    named = rule.actions if rule.effect == "allow" else ()
    granted = [each for each in target_actions if each.action in named and each.risk is not Risk.LOW]
    for action, some in itertools.groupby(granted, lambda target_action: target_action.action):
        if open_ones := sorted({name for target_action in some for name in _unbounded(rule, target_action)}):
            yield Finding("warning", "unbounded-argument", f"{action} may have any {', '.join(open_ones)}.", rule.id)


def _unbounded(rule: Rule, target_action: TargetAction) -> Iterator[str]:
    """Yield the arguments that are worth bounding and that the rule leaves unbounded."""
    properties = target_action.schema.get("properties", {})
    for name in _WORTH_BOUNDING.get(
        target_action.action, () if target_action.target == CONTROLLER else properties.keys() - {"lease"}
    ):
        own = properties[name] if isinstance(properties.get(name), dict) else {}
        bound = rule.args.get(name) or (rule.args.get("address") if name == "host" else None)
        is_a_choice = own.keys() & {"enum", "const"} or own.get("type") == "boolean"
        is_entered = any(each.startswith(f"{name}.") for each in rule.args)
        if not (
            is_a_choice
            or is_entered
            or (bound and _is_bounded(bound, own.get("minimum", own.get("exclusiveMinimum", -1)) >= 0))
        ):
            yield name


def _is_bounded(bound: Constraint, is_never_negative: bool) -> bool:
    """Return whether the constraint limits a value on every side."""
    is_a_range = bound.max is not None and (bound.min is not None or is_never_negative)
    return bool(is_a_range or bound.one_of or bound.paths or bound.hosts or bound.cidrs or bound.max_length is not None)


def _rule_effects(policy: Policy, catalog: StaticCatalog) -> Iterator[Finding]:
    """Use the solver to find the rules that never match, are shadowed, or allow a dangerous action without approval."""
    matching: set[str] = set()
    needed: set[str] = set()
    for action in representative_actions(policy.rules, catalog):
        rules = policy.rules_for(action)
        influence = Influence(action, rules, catalog)
        needed |= influence.rules_that(Goal.DECIDES, [rule for rule in rules if rule.id not in needed])
        unproven = [rule for rule in rules if rule.id not in needed and rule.id not in matching]
        matching |= influence.rules_that(Goal.MATCHES, unproven)
        if any(each.risk is Risk.DANGEROUS for each in catalog.actions.get(action, {}).values()):
            # Only a rule that names a dangerous action grants it.
            naming = [rule for rule in rules if rule.effect != "deny" and action in rule.actions]
            for rule_id in influence.rules_that(Goal.ALLOWS_WITHOUT_APPROVAL, naming):
                message = f"{action} is dangerous, and this allows it with no approval."
                yield Finding("warning", "dangerous-without-approval", message, rule_id)
    for rule in (rule for rule in policy.rules if rule.id not in needed):
        if rule.id not in matching:
            yield Finding(
                "error", "never-matches", f"No request can meet this rule. {_why_not(rule, catalog)}", rule.id
            )
        elif rule.effect == "deny":
            yield Finding("note", "shadowed", "All that this denies would be denied without it.", rule.id)
        else:
            yield Finding("warning", "shadowed", "All that this grants is granted by other rules, or denied.", rule.id)


def _why_not(rule: Rule, catalog: StaticCatalog) -> str:
    if rule.effect == "approve" and set(rule.actions) == {STOP}:
        return "A stop never waits for approval."
    is_own = all(list(catalog.built_in.get(name, ())) == [CONTROLLER] for name in rule.actions)
    if is_own and not rule.covers_target(CONTROLLER, {"kind": CONTROLLER}):
        return "The target of its actions is `controller`."
    return "No argument of the right type passes its tests."


def _descriptions(catalog: StaticCatalog) -> Iterator[Finding]:
    """Report the actions whose descriptions are too short, or too like another's, for a model to choose by."""
    descriptions = {
        name: next(iter(target_actions.values())).description for name, target_actions in catalog.actions.items()
    }
    # Each action is compared with those that are built in, and with those before it by name.
    others = {descriptions[name].lower(): name for name in descriptions if name in catalog.built_in_names}
    positions = {name: position for position, name in enumerate(descriptions)}
    for name in sorted(descriptions.keys() - catalog.built_in_names):
        text = descriptions[name].lower()
        if len(text.split()) < _MIN_WORDS:
            yield Finding(
                "warning", "poor-description", f"{name} is described only as {descriptions[name]!r}. Say what it does."
            )
        elif like := _most_alike(text, list(others)):
            yield Finding("warning", "confusable-description", f"{name} is described almost as {others[like]} is.")
        others[text] = max(name, others.get(text, name), key=positions.__getitem__)


def _most_alike(text: str, others: Sequence[str]) -> str:
    """Return the text that difflib finds most alike, or an empty one if none is alike enough.

    difflib is slow. The Indel similarity is quick and never lower, so it rules out nearly all of the texts.
    """
    matcher, best = difflib.SequenceMatcher(b=text), (_SIMILARITY_THRESHOLD, "")
    near = process.extract(
        text, others, scorer=Indel.normalized_similarity, limit=None, score_cutoff=_SIMILARITY_THRESHOLD - 0.01
    )
    for other, similarity, _ in near:
        if similarity < best[0] - _ROUNDING:
            break
        if similarity > best[0] + _ROUNDING or other > best[1]:
            matcher.set_seq1(other)
            best = max(best, (matcher.ratio(), other))
    return best[1]
