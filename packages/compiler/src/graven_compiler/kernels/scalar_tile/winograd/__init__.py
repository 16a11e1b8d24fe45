"""Winograd's F(2x2, 3x3) in exact integers: 16 products for four outputs, where a direct sum takes 36.

A *tile* is 2x2 outputs, which read 4x4 inputs `d`. With a filter `g`, they are `A (G g G' * B d B') A' / 4`,
where `*` multiplies element by element, and the products of all input channels are summed:

        | 1  0 -1  0 |        | 2  0  0 |
    B = | 0  1  1  0 |    G = | 1  1  1 |    A = | 1  1  1  0 |
        | 0 -1  1  0 |        | 1 -1  1 |        | 0  1 -1 -1 |
        | 0  1  0 -1 |        | 0  0  2 |

This `G` is twice the usual one, so that it has no halves. The division by four is then exact, and results
have the bits of a direct sum. Each filter becomes 16 int16 in place of 9 bytes, which is what it costs.
"""

from graven_compiler.kernels.scalar_tile.winograd.convolution import KERNEL

__all__ = ["KERNEL"]
