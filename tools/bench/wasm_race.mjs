// Times the package and the peer in each folder that wasm.py has prepared, and writes result.json there.
// Each call takes a typed array and gives one, through the side's own public interface.
import { readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { runInThisContext } from "node:vm";

import * as litert from "@litertjs/core";
import * as ort from "onnxruntime-web";

const TURN_MILLISECONDS = 4;

async function startPeers() {
  ort.env.wasm.numThreads = 1;
  // LiteRT.js is written for browsers and their workers.
  const __dirname = resolve("node_modules/@litertjs/core/wasm");
  const importScripts = (path) => runInThisContext(readFileSync(path, "utf8"));
  Object.assign(globalThis, { self: globalThis, require: createRequire(import.meta.url), __dirname, importScripts });
  globalThis.navigator ??= {};
  await litert.loadLiteRt(__dirname);
}

async function bindOnnxruntime(folder, x, shape) {
  const session = await ort.InferenceSession.create(readFileSync(`${folder}/peer.onnx`));
  const feeds = { [session.inputNames[0]]: new ort.Tensor(x, shape) };
  return async () => (await session.run(feeds))[session.outputNames[0]].data;
}

async function bindLitert(folder, x, shape) {
  const model = await litert.loadAndCompile(readFileSync(`${folder}/peer.tflite`), { accelerator: "wasm" });
  return async () => {
    const input = new litert.Tensor(x, shape);
    const [output] = await model.run([input]);
    const y = output.toTypedArray();
    input.delete();
    output.delete();
    return y;
  };
}

/** The calls take short turns, so that both meet the same noise. */
async function race(calls, seconds) {
  const results = calls.map(() => ({ seconds: Infinity }));
  for (const [index, call] of calls.entries()) results[index].output = [...(await call())];
  for (const end = performance.now() + 1000 * seconds; performance.now() < end; ) {
    for (const [index, call] of calls.entries()) {
      await call();
      for (const turnEnd = performance.now() + TURN_MILLISECONDS; performance.now() < turnEnd; ) {
        const start = performance.now();
        await call();
        results[index].seconds = Math.min(results[index].seconds, (performance.now() - start) / 1000);
      }
    }
  }
  return results;
}

const [seconds, ...folders] = process.argv.slice(2);
await startPeers();
for (const folder of folders) {
  const { load, inputs } = await import(pathToFileURL(`${folder}/model.mjs`));
  const [[key, { shape }]] = Object.entries(inputs);
  const x = new Float32Array(new Uint8Array(readFileSync(`${folder}/input.bin`)).buffer);
  const model = await load();
  const runPeer = await (folder.endsWith(".onnx") ? bindOnnxruntime : bindLitert)(folder, x, shape);
  const [own, peer] = await race([() => Object.values(model.run({ [key]: x }))[0], runPeer], seconds);
  writeFileSync(`${folder}/result.json`, JSON.stringify({ own, peer }));
}
