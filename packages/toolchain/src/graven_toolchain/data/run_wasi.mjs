// Runs the WASI program that the first argument names. It sees the files of the working directory.
import { readFileSync } from "node:fs";
import { WASI } from "node:wasi";

const args = process.argv.slice(2);
const wasi = new WASI({ version: "preview1", args, preopens: { ".": "." }, returnOnExit: true });
try {
  const module = new WebAssembly.Module(readFileSync(args[0]));
  process.exitCode = wasi.start(new WebAssembly.Instance(module, { wasi_snapshot_preview1: wasi.wasiImport }));
} catch (error) {
  console.error(String(error));
  process.exitCode = 1;
}
