#!/usr/bin/env bash
# For any CI system, in the folder that has reach.yaml, policy.yaml and policy.tests.yaml.
# The argument is the commit to compare with. It fails if the policy has become wider, so that a person looks.
# If the policy names devices on other machines, commit the output of `reach catalog export`, and name it as CATALOG.
set -euo pipefail
base=${1:-origin/main}
catalog=${CATALOG:-reach.yaml}
mkdir -p reports

reach policy check policy.yaml -c "$catalog" --format sarif > reports/policy.sarif || reach policy check policy.yaml -c "$catalog"
reach policy test policy.yaml policy.tests.yaml -c "$catalog" --junit reports/tests.xml
reach policy fuzz policy.yaml -c "$catalog" --invariants policy.tests.yaml --seconds "${FUZZ_S:-60}" --junit reports/fuzz.xml

old=$(mktemp -d)
trap 'rm -rf "$old"' EXIT
git archive "$base" . | tar -x -C "$old"
reach policy diff "$old/policy.yaml" policy.yaml --old-catalog "$old/$catalog" -c "$catalog"
