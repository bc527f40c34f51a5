#!/usr/bin/env bash
# The check step of the GitHub Action. It turns the inputs into one `envaudit ci` command.
set -euo pipefail

if [ -z "$BASE" ] && [ -n "${GITHUB_BASE_REF:-}" ]; then
  BASE="refs/remotes/origin/$GITHUB_BASE_REF"
  if ! git rev-parse --quiet --verify "$BASE" > /dev/null; then
    # If this fails, envaudit says that the base is missing and how to get it.
    git fetch --quiet --no-tags origin "+refs/heads/$GITHUB_BASE_REF:$BASE" || true
  fi
fi

reports=$(mktemp -d "$RUNNER_TEMP/envaudit-reports-XXXXXX")
words=(
  "--base=$BASE"
  --format=github
  "--also=markdown=$GITHUB_STEP_SUMMARY"
  "--also=json=$reports/report.jsonl"
  "--also=sarif=$reports/report.sarif"
  "--also=html=$reports/report.html"
)
if [ -n "$POLICY" ]; then words+=("--policy=$POLICY"); fi
if [ -n "$WAIVERS" ]; then words+=("--waivers=$WAIVERS"); fi
if [ "$STATIC" = true ]; then words+=(--static); fi
if [ "$ALL" = true ]; then words+=(--all); fi
if [ "${ONLY_NEW:-}" = true ]; then words+=(--only-new); fi
while read -r pattern; do
  if [ -n "$pattern" ]; then words+=("--environments=$pattern"); fi
done <<< "$ENVIRONMENTS"
while read -r word; do
  if [ -n "$word" ]; then words+=("$word"); fi
done <<< "$ARGUMENTS"

status=0
"$ENVAUDIT" ci "${words[@]}" || status=$?
printf 'exit-code=%s\nreports=%s\n' "$status" "$reports" >> "$GITHUB_OUTPUT"
exit "$status"
