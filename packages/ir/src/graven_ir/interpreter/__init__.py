"""Runs functions of the loop IR, and checks every access to memory and every promised bound."""

from graven_ir.interpreter.machine import AssemblyRunner, Interpreter
from graven_ir.interpreter.memory import Block, Fault, Pointer

__all__ = ["AssemblyRunner", "Block", "Fault", "Interpreter", "Pointer"]
