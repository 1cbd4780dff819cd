// Calls the modules of an installed LoopX. Started by `Driver` in loopx.py.
// Each line of input is {call, ...arguments}; each line of output is {result} or {error}.
import {join} from "node:path";
import {pathToFileURL} from "node:url";

const loopx = name => import(
  pathToFileURL(join(process.env.LOOPX_PACKAGE_DIR, "control_plane", "coordination", `${name}.ts`)));

const STORES = {
  sqlite: (await loopx("sqlite_authority_store")).SqliteAuthorityStore,
  file: (await loopx("file_authority_store")).FileAuthorityStore,
};

const CALLS = {
  // commitAuthority, loadAuthority, readReceipt, scanCommitted, storeIdentity or, on SQLite,
  // verifyAuthorityHistory.
  store: ({provider, directory, goal_id, method, args}) =>
    new STORES[provider](directory, goal_id)[method](...args),
};

// Splits on "\n" only: node:readline also splits on U+2028, which JSON strings may contain.
async function* lines(stream) {
  let pending = "";
  for await (const chunk of stream.setEncoding("utf8")) {
    const parts = chunk.split("\n");
    parts[0] = pending + parts[0];
    pending = parts.pop();
    yield* parts;
  }
}

for await (const line of lines(process.stdin)) {
  let answer;
  try {
    const {call, ...args} = JSON.parse(line);
    answer = {result: await CALLS[call](args) ?? null};
  } catch (error) {
    answer = {error: error.stack};
  }
  process.stdout.write(`${JSON.stringify(answer)}\n`);
}
