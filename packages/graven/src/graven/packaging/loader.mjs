const PAGE_BYTES = 65536;

/** The bytes at a URL or path. Node's `fetch` reads no files. */
async function read(source) {
  if (typeof source !== "string" && !(source instanceof URL)) return source;
  if (globalThis.process?.versions?.node && !/^(https?|data|blob):/i.test(source)) {
    // Through a variable, so that a bundler for browsers does not look for it.
    const name = "node:fs/promises";
    const files = await import(/* webpackIgnore: true */ /* @vite-ignore */ name);
    return files.readFile(/^file:/i.test(source) ? new URL(source) : source);
  }
  const response = await fetch(source);
  if (!response.ok) throw new Error(`cannot load ${source}: status ${response.status}`);
  return response.arrayBuffer();
}

/** `set` would convert any array, and so turn real numbers into wrong integers without a word. */
function check(key, array) {
  const { type, length } = inputs[key];
  const given = array?.[Symbol.toStringTag]?.replace("Clamped", "");
  if (given !== type.name || array.length !== length) {
    const found = array == null ? "nothing" : `${array.constructor?.name}(${array.length})`;
    throw new TypeError(`the input "${key}" takes ${type.name}(${length}), not ${found}`);
  }
}

export async function load(sources = {}) {
  const code = await read(sources.wasm ?? defaults.wasm());
  const module = code instanceof WebAssembly.Module ? code : await WebAssembly.compile(code);
  if (!WebAssembly.Module.customSections(module, mark).length) {
    throw new Error(`the .wasm file was not compiled together with ${layout.name}.mjs`);
  }
  const { exports } = await WebAssembly.instantiate(module);
  const { memory, [`${layout.name}_run`]: run, [`${layout.name}_reset`]: reset } = exports;

  // Memory grows only here, so views of it stay valid.
  const base = memory.grow(Math.ceil(layout.bytes / PAGE_BYTES)) * PAGE_BYTES;
  const pointers = layout.offsets.map((offset) => base + offset);
  const views = (ports, first) =>
    Object.entries(ports).map(([key, { type, length }], index) => [
      key,
      new type(memory.buffer, pointers[first + index], length),
    ]);
  const inputViews = views(inputs, 1);
  const outputViews = views(outputs, 1 + inputViews.length);
  if (defaults.blob) {
    const data = await read(sources.blob ?? defaults.blob());
    const blob = new Uint8Array(data.buffer ?? data, data.byteOffset, data.byteLength);
    const room = new Uint8Array(memory.buffer, pointers.at(-1), layout.bytes - layout.offsets.at(-1));
    if (blob.length !== room.length) throw new Error(`the blob has ${blob.length} bytes, not ${room.length}`);
    room.set(blob);
  }
  exports._initialize();
  reset(pointers[0]);

  return {
    run(given = {}) {
      for (const [key, view] of inputViews) {
        check(key, given[key]);
        view.set(given[key]);
      }
      const status = run(...pointers);
      if (status) throw new Error(`${layout.name}_run returned ${status}: ${layout.errors[status]}`);
      const results = {};
      for (const [key, view] of outputViews) results[key] = view.slice();
      return results;
    },
    reset: () => reset(pointers[0]),
  };
}
