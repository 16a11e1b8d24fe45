"""Builders of `N_run` and `N_reset` that start with the signature and the checks of the contract."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import graven_ir as ir
from graven_codegen.entry_points import EntryPoints, Size, Status, word_type


class RunBuilder(ir.Builder):
    """`workspace`, `pools` and `blob` are `void` buffers, indexed in bytes. `finish` returns success."""

    def __init__(
        self, entry: EntryPoints, serial: ir.Function | None = None, size: Size | None = None
    ) -> None:
        """Given the finished `N_run` as `serial`, it builds `N_run_parallel`."""
        super().__init__(entry.run_name(size, parallel=serial is not None))
        self._entry, self.threads = entry, None
        if serial:
            self.threads = ir.Threads(entry.threads_parameter, ir.VOID, True, tag=f"{entry.name}_threads")
            self.params.append(self.threads)
        self.workspace = self.buffer("workspace", ir.VOID)
        self.inputs = [
            self.buffer(name, word_type(argument.dtype), const=True)
            for name, argument in entry.named_inputs.items()
        ]
        self.outputs = [
            self.buffer(name, word_type(argument.dtype)) for name, argument in entry.named_outputs.items()
        ]
        self.pools = {pool.name: self.buffer(name, ir.VOID) for name, pool in entry.named_pools.items()}
        self.blob = self.buffer("blob", ir.VOID, const=True) if entry.takes_blob else None

        if serial and self.threads:
            with self.when(self.threads.address().cast(ir.UINT64).eq(0)):
                self.leave(ir.invoke(serial, *self.params[1:]))
        self._require_alignment(self.workspace, entry.workspace_alignment)
        for pool in entry.pools:
            self._require_alignment(self.pools[pool.name], pool.alignment)
        if self.blob is not None:
            self.propagate(ir.Extern(ir.INT32, f"{entry.name}_check_blob_header", (self.blob.address(),)))

    def _require_alignment(self, memory: ir.Buffer, alignment: int) -> None:
        if alignment > 1:
            with self.when((memory.address().cast(ir.UINT32) & (alignment - 1)).ne(0)):
                self.leave_with(Status.MISALIGNED_WORKSPACE)

    def leave_with(self, status: Status) -> None:
        self.leave(ir.Symbol(ir.INT32, self._entry.status_macro(status)))

    def propagate(self, call: ir.Expr) -> None:
        """Makes a call that returns a `Status`, and returns that unless it is success."""
        status = self.let("status", call)
        with self.when(status.ne(0)):
            self.leave(status)

    @contextmanager
    def layer(self, index: int) -> Iterator[None]:
        """Puts the statements of the block between the hooks of a layer."""
        number = (ir.const(index, ir.INT32),)
        self.emit(ir.Evaluate(ir.Extern(ir.VOID, self._entry.macro("before_layer"), number)))
        yield
        self.emit(ir.Evaluate(ir.Extern(ir.VOID, self._entry.macro("after_layer"), number)))

    def finish(self) -> ir.Function:
        self.leave_with(Status.OK)
        return super().finish()


class ResetBuilder(ir.Builder):
    def __init__(self, entry: EntryPoints) -> None:
        super().__init__(f"{entry.name}_reset")
        self.workspace = self.buffer("workspace", ir.VOID)
        self.blob = self.buffer("blob", ir.VOID, const=True) if entry.is_updatable else None
        if self.blob is not None and entry.state_bytes:
            # `run` reports a blob that does not fit. Here it must only not be read.
            status = ir.Extern(ir.INT32, f"{entry.name}_check_blob_header", (self.blob.address(),))
            with self.when(self.let("status", status).ne(0)):
                self.leave()


def forwarding(name: str, run: ir.Function) -> ir.Function:
    """A second name for an entry point."""
    return ir.Function(name, run.params, (ir.Return(ir.invoke(run, *run.params)),), run.result)
