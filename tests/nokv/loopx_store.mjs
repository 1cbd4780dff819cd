// LoopX's unmodified NoKV store, transport and helper, as a `Worker` of tools/peer/loopx.py.
import {dirname, join} from "node:path";
import {loopx, serve} from "../../tools/peer/worker.mjs";

const {NoKVAuthorityStore} = await loopx("nokv_authority_store");
const {NoKVJsonLinesTransport} = await loopx("nokv_jsonl_transport");
const HELPER = join(process.env.LOOPX_PACKAGE_DIR, "control_plane/coordination/nokv_jsonl_helper.py");
let transport;

await serve({
  async open({config, env}) {
    const argv = [join(dirname(process.env.LOOPX), "python"), HELPER];
    transport = await NoKVJsonLinesTransport.open({argv, config, env: {...process.env, ...env}});
  },
  store: ({options, method, args}) => new NoKVAuthorityStore(transport, options)[method](...args),
  close: () => transport.close(),
});
