"""Groups values into layers. Only a layer's root is stored; the rest is computed where it is used.

`epilogues` first joins elementwise maps to the anchor before them. `grouping` then walks back from the
results, and decides for each other value whether its readers compute it or it becomes a layer.
"""

from graven_graph.fusion.grouping import fuse
from graven_graph.fusion.layer import Layer, storage_of

__all__ = ["Layer", "fuse", "storage_of"]
