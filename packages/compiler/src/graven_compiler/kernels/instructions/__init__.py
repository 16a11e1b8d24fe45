"""Operations that machines spell as instructions, with their portable definitions."""

from graven_compiler.kernels.instructions import stored

__all__ = ["stored"]
