// LoopX's side of the benchmarks: it writes the fixtures, and times its own calls in process.
import {createHash, randomUUID} from "node:crypto";
import {readFileSync} from "node:fs";
import {join} from "node:path";
import {loopx, serve} from "../../tools/peer/worker.mjs";

const {openLocalAuthorityStore} = await loopx("local_authority_provider");
const {prepareCoordinationProjectionCommit} = await loopx("coordination_projection");
const {executeCanonicalTaskLeaseAcquire} = await loopx("task_lease_acquire");
const {executeCanonicalTaskLeaseLifecycle} = await loopx("task_lease_lifecycle");
const {executeCoordinationTodoCreate} = await loopx("todo_create");
const {executeCoordinationTodoTerminalLifecycle} = await loopx("todo_terminal_lifecycle");

const LEASE_BYTES = 375;
const FAR_FUTURE = new Date("2099-01-01T00:00:00Z"); // so that a cached fixture's leases stay live
const OLD_CURSORS = {replay: 64, receipt: 128}; // as in store_calls.py
const PLAIN_COMPLETION = {
  command: "complete", requested_completion_turn_key: null, requested_completion_identity_source: null,
  expected_role: null, lifecycle_grants: [], authority_reason: null, decision_outcome: null,
  allow_user_gate_auto_acquire: false, requested_no_followup: false, linked_successor_todo_ids: [],
  successor_intents: [], note: null, evidence: null, reason: null, clear_claim: false,
  validation_declaration: null, validation_receipt: null, completion_policy_request: null,
};
let store, goal, old;

function expect(result, status) {
  if (result.status !== status) throw new Error(`not ${status}: ${JSON.stringify(result).slice(0, 600)}`);
  return result;
}

const bytes = value => Buffer.byteLength(JSON.stringify(value));
const agents = () => goal.coordination.registered_agents;

async function openGoal(directory) {
  const registry = JSON.parse(readFileSync(join(directory, ".loopx", "registry.json"), "utf8"));
  [goal] = registry.goals;
  store = await openLocalAuthorityStore(registry.common_runtime_root, goal.id);
}

async function renew(target, {todo_id, owner, idempotency_key, version}, now) {
  expect(await executeCanonicalTaskLeaseLifecycle(target, {
    operation: "renew", goal_id: goal.id, todo_id, owner, idempotency_key, expected_version: version,
    ttl_seconds: 86400, registered_agents: agents(), now}), "applied");
}

// A record like those of `loopx todo add`. Every fourth Todo is claimed.
function makeTodo(index) {
  const pick = (words, turn = index) => words[turn % words.length];
  const area = pick(["importer", "scheduler", "billing", "search", "gateway", "reports", "storage"]);
  const title = `${pick(["Add retries to", "Profile", "Document"])} the ${area} module, step ${index}`;
  const agent = pick(agents(), index >> 2), priority = pick(["P0", "P1", "P2", "P1", "P3"]);
  return {
    schema_version: "todo_domain_record_v0",
    todo_id: `todo_${createHash("sha256").update(String(index)).digest("hex").slice(0, 24)}`,
    role: "agent", status: "open", done: false, archive_state: "active", priority, title,
    text: `[${priority}] ${title}`, task_class: "advancement_task", action_kind: "implement",
    note: `Keep the public ${area} interface unchanged and cover the change with a test.`,
    required_write_scopes: [`src/${area}/part${index}/**`], created_by: agent, last_actor_agent_id: agent,
    updated_at: "2026-01-01T00:00:00Z", ...(index % 4 ? {} : {claimed_by: agent}),
  };
}

// LoopX still makes every commit, but reads come from memory and SQLite keeps one unsynced
// connection. For filling only, never for timing.
async function soleWriter() {
  let loaded = expect(await store.loadAuthority(), "loaded"), last;
  const db = store.open(true);
  db.exec("PRAGMA synchronous = OFF; PRAGMA cache_size = -65536");
  store.open = () => ({exec: sql => db.exec(sql), prepare: sql => db.prepare(sql), close() {}});
  return {
    loadAuthority: async () => loaded,
    readReceipt: async id => (id === last?.id ? last.found : {status: "missing"}),
    async commitAuthority(commit) {
      const result = expect(await store.commitAuthority(commit), "applied");
      loaded = {...result, status: "loaded", head: commit.next_projection};
      last = {id: commit.operation_id, found: {...result, status: "found", receipts: commit.receipts}};
      return result;
    },
    close: () => db.close(),
  };
}

// Fills an empty Goal with Todos up to `size` bytes and leases the claimed ones. Renewals then bring
// the history to `commits`.
async function grow({directory, size, commits}) {
  await openGoal(directory);
  const writer = await soleWriter();
  const mutate = async (kind, records) => {
    const {head, provider_revision} = await writer.loadAuthority();
    await writer.commitAuthority(prepareCoordinationProjectionCommit({
      goal_id: goal.id, projection: head, operation_id: `grow:${randomUUID()}`,
      expected_provider_revision: provider_revision,
      mutations: records.map(record => ({kind: `${kind}_upsert`, [kind]: record}))}));
  };
  const todos = [];
  for (let total = bytes((await writer.loadAuthority()).head); total < size;) {
    todos.push(makeTodo(todos.length));
    total += bytes(todos.at(-1)) + 1 + (todos.at(-1).claimed_by ? LEASE_BYTES : 0);
  }
  await mutate("todo", todos);
  const [first, ...rest] = todos.filter(todo => todo.claimed_by).map((todo, index) => ({
    todo_id: todo.todo_id, owner: todo.claimed_by, idempotency_key: `execution-${index}`,
    write_scopes: todo.required_write_scopes}));
  const {lease} = expect(await executeCanonicalTaskLeaseAcquire(writer, {...first, goal_id: goal.id,
    expected_version: null, ttl_seconds: 86400, registered_agents: agents(), now: FAR_FUTURE}), "applied");
  await mutate("lease", rest.map(holder => ({...lease, ...holder})));
  for (;;) {
    const {head, cursor} = await writer.loadAuthority(), n = Number(cursor);
    if (n >= commits) {
      writer.close();
      return {bytes: bytes(head), leases: head.leases};
    }
    await renew(writer, head.leases[n % head.leases.length], FAR_FUTURE);
  }
}

// Each job prepares itself untimed, and returns what is to be timed.
const JOBS = {
  renew: lease => () => renew(store, lease, new Date()),
  life() {
    const todo_id = `todo_${randomUUID().replaceAll("-", "").slice(0, 24)}`, title = `Task ${todo_id}`;
    const [agent] = agents(), key = randomUUID();
    const common = {goal_id: goal.id, registered_agents: agents(), dry_run: false, now: new Date()};
    const todo = {
      schema_version: "todo_domain_record_v0", todo_id, role: "agent", status: "open", done: false,
      archive_state: "active", priority: "P1", title, text: `[P1] ${title}`, task_class: "advancement_task"};
    return async () => {
      expect(await executeCoordinationTodoCreate(store, {
        ...common, todo, actor_agent_id: null, operation_id: `todo-create:${key}`}), "applied");
      const {lease} = expect(await executeCanonicalTaskLeaseAcquire(store, {
        ...common, todo_id, owner: agent, idempotency_key: key, write_scopes: [],
        expected_version: null, ttl_seconds: 86400}), "applied");
      expect(await executeCoordinationTodoTerminalLifecycle(store, {
        ...common, ...PLAIN_COMPLETION, todo_id, actor_agent_id: agent,
        operation_identity: {kind: "explicit", operation_id: `todo-terminal:${key}`},
        lease_idempotency_key: key, lease_expected_version: lease.version}), "applied");
    };
  },
  load: () => async () => expect(await store.loadAuthority(), "loaded"), // It connects for every call.
  scan: () => async () => expect(await store.scanCommitted("30", 100), "page"),
  replay: () => async () => expect(await store.commitAuthority(old), "applied"),
  receipt: () => async () => expect(await store.readReceipt(old.operation_id), "found"),
  audit: () => async () => expect(await store.verifyAuthorityHistory(), "verified"),
};

await serve({
  grow,
  async open({directory, job}) {
    await openGoal(directory);
    if (!(job in OLD_CURSORS)) return;
    const {transactions} = await store.scanCommitted(String(OLD_CURSORS[job] - 2), 2);
    const [before, {operation_id, projection, events, receipts}] = transactions;
    old = {expected_provider_revision: before.provider_revision, operation_id, next_projection: projection, events, receipts};
  },
  async time({job, lease}) {
    const timed = JOBS[job](lease), start = performance.now();
    await timed();
    return performance.now() - start;
  },
});
