"""Writes an image and the edges that OpenCV finds in it, for the test of --canny. Run from the repository's root."""

from pathlib import Path

import cv2
import numpy as np

FOLDER = Path("pipeline/internal/frames/testdata")

if __name__ == "__main__":
    blotches = np.random.default_rng(1).integers(0, 256, (6, 8, 3), np.uint8)
    scene = cv2.resize(blotches, (56, 40), interpolation=cv2.INTER_CUBIC)
    scene[8:20, 30:50] = 255  # its sides have equal gradients in two neighboring pixels
    FOLDER.mkdir(exist_ok=True)
    cv2.imwrite(str(FOLDER / "scene.png"), scene[..., ::-1])
    cv2.imwrite(str(FOLDER / "edges.png"), cv2.Canny(scene, 100, 200))
