#!/usr/bin/env bash
# Three workers, each in a git worktree of its own, drain one backlog onto one branch.
# Needs git and loopx-sqlite on PATH. Works in a temporary directory.
set -euo pipefail
unset LOOPX_REGISTRY
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export GIT_AUTHOR_NAME=pool GIT_AUTHOR_EMAIL=pool@example.invalid
export GIT_COMMITTER_NAME=pool GIT_COMMITTER_EMAIL=pool@example.invalid
export GIT_CONFIG_GLOBAL=/dev/null
export LOOPX_GOAL_ID=handbook

git init --quiet --initial-branch main "$scratch/project"
cd "$scratch/project"

# The work for one Todo. A real one would hand $LOOPX_TODO_TEXT to a coding agent.
cat > work <<'END'
#!/bin/sh
set -eu
# Start from all that is finished, and from nothing that a failed attempt left behind.
git checkout --quiet --force --detach finished
git clean --quiet --force -d
echo "$LOOPX_TODO_TEXT" > "${LOOPX_TODO_ID#todo_}.txt"
git add --all
# An attempt that was cut off after its push has left nothing to do.
git diff --cached --quiet || git commit --quiet --message "$LOOPX_TODO_TEXT"
# Nobody else may write this Todo's files, so the rebase cannot conflict.
for _ in 1 2 3 4 5 6 7 8 9 10; do
  git rebase --quiet finished
  if git push --quiet . HEAD:finished 2>/dev/null; then
    echo "$LOOPX_LEASE_OWNER finished $LOOPX_TODO_ID"
    exit 0
  fi
done
exit 1
END
chmod +x work
git add work
git commit --quiet --message "Add the work script"
git branch finished

loopx-sqlite goal init --agent worker-1 --agent worker-2 --agent worker-3 > /dev/null
loopx-sqlite todo import - <<'END'
{"todo_id": "todo_outline", "text": "Write the outline", "priority": "P0", "write_scopes": ["outline.txt"]}
{"todo_id": "todo_install", "text": "Explain installing", "after": ["todo_outline"], "write_scopes": ["install.txt"]}
{"todo_id": "todo_usage", "text": "Explain usage", "after": ["todo_outline"], "write_scopes": ["usage.txt"]}
{"todo_id": "todo_limits", "text": "List the limits", "after": ["todo_outline"], "write_scopes": ["limits.txt"]}
{"todo_id": "todo_index", "text": "Make the index", "after": ["todo_install", "todo_usage", "todo_limits"], "write_scopes": ["index.txt"]}
END

# All before any work starts: git can trip over a worktree that is half made.
for worker in worker-1 worker-2 worker-3; do
  git worktree add --quiet --detach "$scratch/$worker"
done

workers=()
for worker in worker-1 worker-2 worker-3; do
  # A linked worktree finds the main checkout's Goal by itself.
  (
    cd "$scratch/$worker"
    loopx-sqlite task-lease run --owner "$worker" --ttl-seconds 60 \
      --next --drain --complete --timeout 600 -- ./work
  ) &
  workers+=($!)
done
for pid in "${workers[@]}"; do wait "$pid"; done

printf '\nOn the branch "finished", oldest first:\n'
git --no-pager log --reverse --format='  %s' main..finished
