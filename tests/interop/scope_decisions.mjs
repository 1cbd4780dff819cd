// Whether LoopX grants `wanted` beside `held`, for each pair of lease records.
import {loopx, serve} from "../../tools/peer/worker.mjs";

const {decideTaskLeaseAcquire} = await loopx("../work_items/task_lease_acquire_decision");

const grants = ([held, wanted]) => decideTaskLeaseAcquire({
  handoff_mode: "hard_lease",
  registered_agents: ["agent-a"],
  todo: {todo_id: "todo_work", status: "open", claimed_by: null, excluded_agents: [],
         task_repository: wanted.write_repository},
  lease: null,
  other_leases: [{...held, active: true, effective: true}],
  command: {...wanted, owner: "agent-a", idempotency_key: "key", expected_version: null},
}).code;

await serve({decide: ({pairs}) => pairs.map(grants)});
