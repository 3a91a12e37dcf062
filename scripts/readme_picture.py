"""Makes the README's picture, docs/edges.png, from the generated scene.

python -m scripts.readme_picture
"""

from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

import bayesedge
from scripts import demo_scene


def write(target: Path) -> None:
    with TemporaryDirectory() as folder:
        scene, picture = Path(folder, "generated.tif"), Path(folder, "edges.png")
        demo_scene.write(scene)
        bayesedge.preview(bayesedge.detect(scene), picture, size=max(demo_scene.SHAPE))
        with Image.open(picture) as image:  # A palette makes it much smaller.
            image.quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(target, optimize=True)


if __name__ == "__main__":
    write(Path(__file__).parents[1] / "docs" / "edges.png")
