"""From labels and probabilities to lines and regions, in pixels.

Each product has a stage that sees one block and its halo (`skeleton`, `basins`) and a stage that joins what the blocks
found (`network`; `regions` and `rings`). The second works in the scene's row order, so that the blocks never show.
"""
