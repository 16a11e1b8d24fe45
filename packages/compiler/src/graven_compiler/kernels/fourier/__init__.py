"""Fast Fourier transforms, generated for their length, in any number of lanes.

`kernel` plans a layer as steps between two buffers, `steps` writes their loops, `butterflies` has the
arithmetic of floats, and `signals` moves complex numbers between memory and lanes.
"""

from graven_compiler.kernels.fourier.kernel import GENERIC, IN_LANES

__all__ = ["GENERIC", "IN_LANES"]
