"""Writes media/testdata/values.zip: files and expected values, with Pillow, PyTorch, torchaudio and piexif.

Run from the repository's root.
"""

import io
import math
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import piexif
import piexif.helper
import torch
import torchaudio.functional
from PIL import Image, ImageOps, PngImagePlugin

FOLDER = Path(tempfile.mkdtemp())
TEXT = 'a "café" <b> & 雨 🙂\nSteps: 8'


def scene() -> Image.Image:
    """19x13, with no symmetry, and with black and white to show a wrong range."""
    y, x = np.mgrid[:13, :19]
    pixels = np.stack([x * 14, y * 21, 255 - x * 5 - y * 9, 255 - x * y], -1).astype(np.uint8)
    pixels[:4, :4, :3], pixels[-4:, -4:, :3] = 0, 255
    return Image.fromarray(pixels)


def over_white(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I;16"):  # which convert would clip
        image = Image.fromarray(np.round(np.asarray(image) / 257).astype(np.uint8))
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")


def images() -> None:
    """Each beside NAME.rgb: its width and height in a byte each, then the pixels that Pillow sees."""
    folder = FOLDER / "images"
    folder.mkdir(parents=True, exist_ok=True)

    def save(name: str, image: Image.Image, orientation: int = 0, **options: Any) -> None:
        if orientation:
            options["exif"] = Image.Exif()
            options["exif"][274] = orientation
        image.save(folder / name, **options)
        seen = over_white(ImageOps.exif_transpose(Image.open(io.BytesIO((folder / name).read_bytes()))))
        (folder / f"{name}.rgb").write_bytes(bytes(seen.size) + seen.tobytes())

    alpha, rgb = scene(), scene().convert("RGB")
    deep = Image.fromarray(np.asarray(rgb.convert("L")).astype(np.uint16) * 256)
    cmyk = Image.merge("CMYK", [*rgb.split(), rgb.convert("L").point(lambda v: v // 3)])
    for name, image in {
        "alpha.png": alpha,
        "grey-alpha.png": alpha.convert("LA"),
        "palette.png": alpha.quantize(16),
        "deep.png": deep,
        "grey.jpg": rgb.convert("L"),
        "cmyk.jpg": cmyk,
        "alpha.webp": alpha,
        "rgb.bmp": rgb,
        "palette.bmp": rgb.quantize(16),
        "bits.bmp": rgb.convert("1"),
        "alpha.tiff": alpha,
        "deep.tiff": deep,
        "palette.tiff": rgb.quantize(16),
    }.items():
        save(name, image)
    save("cmyk.tiff", cmyk, compression="tiff_lzw", tiffinfo={317: 2})
    save("fax.tiff", rgb.convert("1"), compression="group4")
    save("white-fax.tiff", rgb.convert("1"), compression="group4", tiffinfo={262: 0})
    save("progressive.jpg", rgb, progressive=True, subsampling="4:2:2")
    save("lossless.webp", alpha, lossless=True)
    save("moving.webp", alpha, save_all=True, append_images=[rgb])
    save("moving.gif", rgb.quantize(16), save_all=True, append_images=[ImageOps.flip(rgb).quantize(16)], transparency=3)
    save("really-a-png.jpg", rgb, format="PNG")
    for orientation in range(2, 9):
        save(f"turned-{orientation}.png", rgb, orientation)
    for extension in ["jpg", "webp", "tiff"]:
        save(f"turned-6.{extension}", rgb, 6)


def covers() -> None:
    """really-a-png.jpg, resized and center-cropped to several sizes, as float32."""
    rgb = scene().convert("RGB")
    for width, height in [(7, 7), (24, 6), (12, 30)]:
        scale = max(height / rgb.height, width / rgb.width)
        size = math.ceil(rgb.height * scale), math.ceil(rgb.width * scale)
        top, left = (size[0] - height) // 2, (size[1] - width) // 2
        planes = torch.tensor(np.asarray(rgb)).permute(2, 0, 1)[None].float()
        plain = torch.nn.functional.interpolate(planes, size, mode="bilinear")[0].permute(1, 2, 0).numpy()
        for name, scaled in {"bilinear": plain, "lanczos": rgb.resize(size[::-1], Image.Resampling.LANCZOS)}.items():
            kept = np.asarray(scaled)[top : top + height, left : left + width] / 255
            kept.astype("<f4").tofile(FOLDER / f"{name}-{width}x{height}.f32")


def resampled_audio() -> None:
    """Two channels of noise, and torchaudio's resampling of them between several pairs of rates."""
    noise = torch.rand(2, 200, generator=torch.Generator().manual_seed(1)) - 0.5
    noise.T.numpy().tofile(FOLDER / "noise.f32")
    for old, new in [(44100, 16000), (8000, 16000), (1103, 400)]:
        torchaudio.functional.resample(noise.double(), old, new).float().T.numpy().tofile(
            FOLDER / f"noise-{old}-{new}.f32"
        )


def parameters() -> None:
    """TEXT as AUTOMATIC1111 stores it, and in the layouts of sd-cli."""
    folder = FOLDER / "parameters"
    image = Image.new("RGB", (2, 2))
    folder.mkdir(exist_ok=True)
    plain, compressed, raw = (PngImagePlugin.PngInfo() for _ in range(3))
    plain.add_text("parameters", TEXT)
    compressed.add_text("parameters", TEXT, zip=True)
    raw.add(b"tEXt", b"parameters\0" + TEXT.encode())
    for name, info in {"a1111.png": plain, "compressed.png": compressed, "sd-cli.png": raw}.items():
        image.save(folder / name, pnginfo=info)
    exif = piexif.dump({"Exif": {piexif.ExifIFD.UserComment: piexif.helper.UserComment.dump(TEXT, "unicode")}})
    image.save(folder / "a1111.jpg", exif=exif)
    image.save(folder / "a1111.webp", exif=exif)
    image.save(folder / "a1111.gif", comment=TEXT)
    image.save(folder / "sd-cli.jpg", comment=b"parameters\0" + TEXT.encode() + b"\0")
    escaped = TEXT.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace('"', "&quot;")
    image.save(folder / "sd-cli.webp", xmp=f"<x><sdcpp:parameters>{escaped}</sdcpp:parameters></x>".encode())


if __name__ == "__main__":
    images()
    covers()
    resampled_audio()
    parameters()
    shutil.make_archive("media/testdata/values", "zip", FOLDER)
    shutil.rmtree(FOLDER)
