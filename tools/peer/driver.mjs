// The calls of `Driver` in loopx.py.
import {loopx, serve} from "./worker.mjs";

const STORES = {
  sqlite: (await loopx("sqlite_authority_store")).SqliteAuthorityStore,
  file: (await loopx("file_authority_store")).FileAuthorityStore,
};

const {canonicalAuthorityBytes} = await loopx("authority_store_codec");
const {prepareCoordinationProjectionCommit} = await loopx("coordination_projection");

const CALLS = {
  canonical: ({value}) => canonicalAuthorityBytes(value).toString("hex"),

  // Commits `todo_upsert` and `lease_upsert` mutations, as LoopX's own commands do.
  async mutate({provider, directory, goal_id, operation_id, mutations}) {
    const store = new STORES[provider](directory, goal_id);
    const {head, provider_revision} = await store.loadAuthority();
    return store.commitAuthority(prepareCoordinationProjectionCommit({
      goal_id, operation_id, mutations, projection: head, expected_provider_revision: provider_revision}));
  },

  // commitAuthority, loadAuthority, readReceipt, scanCommitted, storeIdentity or, on SQLite,
  // verifyAuthorityHistory.
  store: ({provider, directory, goal_id, method, args}) =>
    new STORES[provider](directory, goal_id)[method](...args),
};

await serve(CALLS);
