// What a Node process needs to be a `Worker` of loopx.py that calls LoopX's modules.
import {join} from "node:path";
import {pathToFileURL} from "node:url";

export const loopx = name => import(
  pathToFileURL(join(process.env.LOOPX_PACKAGE_DIR, "control_plane", "coordination", `${name}.ts`)));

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

// Each line of input is {call, ...arguments}; each line of output is {result} or {error}.
export async function serve(calls) {
  for await (const line of lines(process.stdin)) {
    let answer;
    try {
      const {call, ...args} = JSON.parse(line);
      answer = {result: await calls[call](args) ?? null};
    } catch (error) {
      answer = {error: error.stack};
    }
    process.stdout.write(`${JSON.stringify(answer)}\n`);
  }
}
