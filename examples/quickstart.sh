#!/usr/bin/env bash
# A lease from start to finish, a retry, and a damaged store. Needs loopx-sqlite and its Python
# on PATH. Works in a temporary directory, and stops if any outcome is not the one it describes.
set -euo pipefail
unset LOOPX_REGISTRY
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir "$scratch/project"
cd "$scratch/project"

bold='' plain=''
if [ -t 1 ] && [ -z "${NO_COLOR:-}" ]; then bold=$'\e[1m' plain=$'\e[0m'; fi

step() { printf '\n%s%s%s\n' "$bold" "$*" "$plain"; }

# Shows a command and runs it, leaving $output and $status.
run() {
  printf '\n  $'
  for word; do
    case $word in
      --owner) printf ' \\\n      %s' "$word" ;;
      *' '*) printf ' "%s"' "$word" ;;
      *) printf ' %s' "$word" ;;
    esac
  done
  printf '\n'
  status=0
  output=$("$@" 2>&1) || status=$?
}

# expect STATUS TEXT...: shows the lines that hold each TEXT, which must all be there.
expect() {
  local patterns=() text
  for text in "${@:2}"; do
    if [ "$status" != "$1" ] || [[ $output != *"$text"* ]]; then
      printf '%s\n\nExpected exit %s and "%s"; got exit %s.\n' "$output" "$1" "$text" "$status" >&2
      exit 1
    fi
    patterns+=(-e "$text")
  done
  grep -F "${patterns[@]}" <<< "$output" | fold -s -w 104 | sed 's/^/    /'
}

todo=(--goal-id example-goal --todo-id todo_work)
holder=(--owner agent-a --idempotency-key execution-a)
first_renewal=(task-lease renew "${todo[@]}" "${holder[@]}" --expected-version 1 --ttl-seconds 600)

step "1. Make a Goal with two agents and one Todo."
run loopx-sqlite goal init --goal-id example-goal --agent agent-a --agent agent-b
expect 0 'provider: `sqlite`' 'registered_agents: `agent-a, agent-b`'
run loopx-sqlite todo add "${todo[@]}" --text "Do the work"
expect 0 'result: `applied`'

step "2. agent-a takes the lease, so agent-b cannot."
run loopx-sqlite task-lease acquire "${todo[@]}" "${holder[@]}" --ttl-seconds 300
expect 0 'result: `applied`' 'version: `1`' 'expires_at'
run loopx-sqlite task-lease acquire "${todo[@]}" --owner agent-b --idempotency-key execution-b
expect 1 'todo_lease_conflict' 'agent-a holds it' 'task-lease inspect'

step "3. agent-a reads the lease's version, then renews it twice."
run loopx-sqlite task-lease inspect "${todo[@]}"
expect 0 'owner: `agent-a`' 'version: `1`' 'It expires in'
run loopx-sqlite "${first_renewal[@]}"
expect 0 'result: `applied`' 'version: `2`' 'expires_at'
first_expiry=$(grep -F -m 1 expires_at <<< "$output")
run loopx-sqlite task-lease renew "${todo[@]}" "${holder[@]}" --expected-version 2 --ttl-seconds 900
expect 0 'result: `applied`' 'version: `3`' 'expires_at'

step "4. The first renewal is sent again, as after a lost response. It gets its original result,"
printf '%s   proved from history, and does not act twice.%s\n' "$bold" "$plain"
run loopx-sqlite "${first_renewal[@]}"
expect 0 'result: `replayed`' 'version: `2`' "$first_expiry" 'history'
run loopx-sqlite task-lease history --goal-id example-goal
expect 0 CURSOR acquire renew
[ "$(grep -c renew <<< "$output")" = 2 ]

step "5. In a copy of the project, one cell of that renewal's row is damaged. The retry is refused."
cp -R . ../damaged
cd ../damaged
python - .loopx/runtime/authority/sqlite-v0/*.sqlite <<'PYTHON'
import sys
from loopx_sqlite.testing import set_cell

set_cell(sys.argv[1], "commits", "events", "[]", cursor=4)
PYTHON
run loopx-sqlite "${first_renewal[@]}"
expect 1 'cursor 4' 'provider_protocol_violation'

step "6. The original is unharmed, and agent-a gives the lease up."
cd ../project
run loopx-sqlite task-lease release "${todo[@]}" "${holder[@]}" --expected-version 3
expect 0 'result: `applied`' 'status: `released`'

step "Every outcome was as described. Next: loopx-sqlite --help"
