/** An input or output. Its elements are dense, in the model's own layout. */
export interface Port<Type> {
  /** As in the model. */
  readonly name: string;
  readonly dtype: string;
  readonly shape: readonly number[];
  readonly length: number;
  /** The constructor of its arrays. */
  readonly type: new (length: number) => Type;
  /** The real value is `scale * (stored - zeroPoint)`, with one pair for all or for each index of `axis`. */
  readonly quantization: { scales: number[]; zeroPoints: number[]; axis: number | null } | null;
  /** If the model's labels are strings: the string that each index stands for. */
  readonly classNames?: readonly string[];
}

export declare const inputs: { readonly [Key in keyof Inputs]: Port<Exclude<Inputs[Key], Uint8ClampedArray>> };
export declare const outputs: { readonly [Key in keyof Outputs]: Port<Outputs[Key]> };

export interface Model {
  /** Gives new arrays. Throws if an input has another type or length, or if the run fails. */
  run(inputs: Inputs): Outputs;
  /** Puts a stateful model back into its initial state. */
  reset(): void;
}

/** A URL, a path in Node, or the bytes themselves. */
export type Source = string | URL | ArrayBuffer | Uint8Array;

/** Makes a model with a memory and a state of its own. By default its files lie beside this module. */
export declare function load(sources?: { wasm?: Source | WebAssembly.Module; blob?: Source }): Promise<Model>;
