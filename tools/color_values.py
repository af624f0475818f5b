"""Writes media/testdata/color.zip: images with color profiles, AVIF and HEIC, and the sRGB pixels that they show.

Pillow, libavif and libheif decode them, and Little CMS converts them. Run from the repository's root.
"""

import io
import itertools
import shutil
import struct
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pillow_heif
from numpy.typing import NDArray
from PIL import Image, ImageCms, ImageOps, PngImagePlugin

FOLDER = Path(tempfile.mkdtemp())
D50, D65 = np.array([0.9642, 1, 0.8249]), np.array([0.3127, 0.3290, 0.3583]) / 0.3290
P3, ADOBE = [(0.68, 0.32), (0.265, 0.69), (0.15, 0.06)], [(0.64, 0.33), (0.21, 0.71), (0.15, 0.06)]
BRADFORD = np.array([[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]])


def fixed(*values: float) -> bytes:
    return b"".join(struct.pack(">i", round(v * 65536)) for v in values)


def profile(kind: bytes, tags: dict[bytes, bytes]) -> bytes:
    """kind is the device class, the color space and the connection space."""
    tags = tags | {b"wtpt": b"XYZ \0\0\0\0" + fixed(*D50)}
    table = struct.pack(">I", len(tags))
    body = b""
    start = 132 + 12 * len(tags)
    for name, data in tags.items():
        table += name + struct.pack(">II", start + len(body), len(data))
        body += data + bytes(-len(data) % 4)
    header = struct.pack(">I4xI12s12x4s28x", start + len(body), 0x02400000, kind, b"acsp") + fixed(*D50)
    return header.ljust(128, b"\0") + table + body


def gamma(exponent: float) -> bytes:
    return b"curv\0\0\0\0" + struct.pack(">IH", 1, round(exponent * 256))


def rgb_profile(primaries: list[tuple[float, float]], curve: bytes) -> bytes:
    xyz = np.array([[x, y, 1 - x - y] for x, y in primaries]).T
    adapt = np.linalg.inv(BRADFORD) @ np.diag(BRADFORD @ D50 / (BRADFORD @ D65)) @ BRADFORD
    matrix = adapt @ (xyz * np.linalg.solve(xyz, D65))
    tags = {}
    for channel, column in zip([b"r", b"g", b"b"], matrix.T, strict=True):
        tags[channel + b"XYZ"] = b"XYZ \0\0\0\0" + fixed(*column)
        tags[channel + b"TRC"] = curve
    return profile(b"mntrRGB XYZ ", tags)


def cmyk_profile() -> bytes:
    """An invented press, as a table of Lab at the 16 corners."""
    corners = np.array(list(itertools.product([0, 1], repeat=4)))
    lab = [95, 0, 0] + corners @ np.array([[-20, -12, -15], [-20, 20, -5], [-5, -5, 20], [-35, 0, 0]])
    table = ((lab + [0, 128, 128]) * [652.8, 256, 256]).round().astype(">u2").tobytes()
    ramp = struct.pack(">HH", 0, 0xFFFF)
    header = b"mft2\0\0\0\0\4\3\2\0" + fixed(*np.eye(3).flat) + struct.pack(">HH", 2, 2)
    return profile(b"prtrCMYKLab ", {b"A2B0": header + ramp * 4 + table + ramp * 3})


def scene(width: int, height: int) -> Image.Image:
    """Smooth, so that decoders agree whatever their chroma filter, and with no symmetry."""
    y, x = np.mgrid[:height, :width] / np.array([height, width])[:, None, None]
    channels = [115 + 90 * x, 70 + 80 * y, 160 - 40 * x - 25 * y, 255 - 150 * x * y]
    return Image.fromarray(np.stack(channels, -1).astype(np.uint8))


def shown(image: Image.Image, icc: bytes | None) -> NDArray[np.uint8]:
    """RGBA in sRGB."""
    image = ImageOps.exif_transpose(image)
    colors = image.convert({"LA": "L", "L": "L", "CMYK": "CMYK"}.get(image.mode, "RGB"))
    if icc:
        source, srgb = ImageCms.ImageCmsProfile(io.BytesIO(icc)), ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(source, srgb, colors.mode, "RGB", flags=ImageCms.Flags.NOOPTIMIZE)
        colors = transform.apply(colors)
    return np.dstack([colors.convert("RGB"), image.convert("RGBA").getchannel("A")])


def expect(name: str, means: bytes | None) -> None:
    """Writes NAME.want.png for a file whose colors are those of the profile `means`."""
    Image.fromarray(shown(Image.open(FOLDER / name), means)).save(FOLDER / f"{name}.want.png", optimize=True)


def save(name: str, image: Image.Image, means: bytes | None, **options: Any) -> None:
    image.save(FOLDER / name, **options)
    expect(name, means)


def oriented(orientation: int) -> bytes:
    exif = Image.Exif()
    exif[274] = orientation
    return exif.tobytes()


def embed_profile_manually(rgb: Image.Image, p3: bytes) -> None:
    """Pillow writes no profile in a BMP or a GIF."""
    buffer = io.BytesIO()
    rgb.save(buffer, "BMP")
    info, pixels = buffer.getvalue()[18:54], buffer.getvalue()[54:]
    header = struct.pack("<I36s16x4s48x4I", 124, info, b"DEBM", 4, 124 + len(pixels), len(p3), 0)
    (FOLDER / "p3.bmp").write_bytes(struct.pack("<2sI4xI", b"BM", 138 + len(pixels + p3), 138) + header + pixels + p3)
    expect("p3.bmp", p3)

    buffer = io.BytesIO()
    rgb.quantize(16).save(buffer, "GIF")
    gif = buffer.getvalue()
    end = 13 + 3 * 16  # of the header and the palette
    blocks = [b"ICCRGBG1012"] + [p3[i : i + 255] for i in range(0, len(p3), 255)]
    extension = b"!\xff" + b"".join(bytes([len(block)]) + block for block in blocks) + b"\0"
    (FOLDER / "p3.gif").write_bytes(b"GIF89a" + gif[6:end] + extension + gif[end:])
    expect("p3.gif", p3)


def main() -> None:
    pillow_heif.register_heif_opener()
    srgb_curve = b"para\0\0\0\0\0\3\0\0" + fixed(2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045)
    p3, adobe = rgb_profile(P3, srgb_curve), rgb_profile(ADOBE, gamma(563 / 256))
    gray, cmyk = profile(b"mntrGRAYXYZ ", {b"kTRC": gamma(1.8)}), cmyk_profile()
    rgba = scene(19, 13)
    rgb = rgba.convert("RGB")

    save("p3.png", rgba, p3, icc_profile=p3)
    save("p3.jpg", rgb, p3, icc_profile=p3, exif=oriented(6), quality=95)
    save("p3.webp", rgba, p3, icc_profile=p3, lossless=True)
    save("adobe.tiff", rgb, adobe, icc_profile=adobe, compression="tiff_adobe_deflate")
    save("gray.png", rgba.convert("LA"), gray, icc_profile=gray)
    save("cmyk.tiff", Image.frombytes("CMYK", rgba.size, rgba.tobytes()), cmyk, icc_profile=cmyk)
    save("stray-cmyk-profile.png", rgb, None, icc_profile=cmyk)
    embed_profile_manually(rgb, p3)
    code_points = PngImagePlugin.PngInfo()
    code_points.add(b"cICP", bytes([12, 13, 0, 1]))
    save("cicp.png", rgb, p3, pnginfo=code_points, icc_profile=adobe)
    camera = Image.Exif()
    camera[34665] = {40961: 0xFFFF, 40965: {1: "R03"}}
    save("camera.jpg", rgb, adobe, exif=camera.tobytes(), quality=95)

    rgba = scene(37, 26)
    rgb = rgba.convert("RGB")
    save("p3-alpha.avif", rgba, p3, icc_profile=p3, quality=90)
    save("limited.avif", rgb, None, range="limited", quality=90)
    for orientation in (2, 5, 6):
        save(f"turned-{orientation}.avif", rgb, None, exif=oriented(orientation), quality=90)
    save("p3-alpha.heic", rgba, p3, icc_profile=p3, quality=80)
    nclx = {"color_primaries": 12, "transfer_characteristics": 13, "matrix_coefficients": 1, "full_range_flag": 0}
    save("nclx.heic", rgb, p3, quality=80, save_nclx_profile=True, **nclx)
    save("grid.heic", scene(150, 70).convert("RGB"), p3, icc_profile=p3, exif=oriented(6), tile_size=64, quality=60)
    shutil.make_archive("media/testdata/color", "zip", FOLDER)
    shutil.rmtree(FOLDER)


if __name__ == "__main__":
    main()
