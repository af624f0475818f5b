"""Starts `reel serve` with the demo model, and uses it through OpenAI's client.

    python tools/check_serve.py ./reel

It needs ffmpeg.
"""

import argparse
import base64
import contextlib
import io
import json
import os
import signal
import subprocess
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import openai
from PIL import Image

KEY = "key-for-this-check"


@contextlib.contextmanager
def serving(reel: str, home: Path) -> Iterator[str]:
    """Gives the URL of a server whose data folder and cache are under home. SIGTERM must end it and leave no work."""
    command = [reel, "serve", "--listen-port", "0", "--backend", "cpu", "--max-steps", "1000", "--seed", "1"]
    environment = os.environ | {"REEL_API_KEY": KEY, "XDG_DATA_HOME": str(home), "REEL_CACHE_DIR": str(home / "cache")}
    environment |= {"HF_HUB_CACHE": str(home / "hub"), "REEL_CONFIG": "none"}
    results = home / "reel" / "results"
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as server:
        assert server.stderr
        try:
            yield next(line.split()[-1] for line in server.stderr if "listening on http://127." in line)
            server.send_signal(signal.SIGTERM)
            assert server.wait(timeout=20) == 0, server.stderr.read()
            assert list(results.glob("job_*/job.json")), "the results are not in the data folder"
            assert not list(results.glob(".work/*/*")), "unfinished work was left behind"
        finally:
            server.kill()


def color_of(image: bytes) -> str:
    """Names the color of the demo's shape, which is what is bright."""
    pixels = Image.open(io.BytesIO(image)).convert("RGB").tobytes()
    bright = [pixels[i : i + 3] for i in range(0, len(pixels), 3) if max(pixels[i : i + 3]) > 150]
    high = "".join("RGB"[c] for c in range(3) if sum(pixel[c] for pixel in bright) > 150 * len(bright))
    return {"R": "red", "G": "green", "B": "blue", "RG": "yellow"}.get(high, "no known color")


def ffmpeg(program: str, mp4: bytes, *arguments: str) -> bytes:
    with tempfile.NamedTemporaryFile() as file:
        file.write(mp4)
        file.flush()
        return subprocess.check_output([program, "-v", "error", "-i", file.name, *arguments])


def refusal(kind: type[openai.APIStatusError], call: Callable[[], Any]) -> Any:
    try:
        call()
    except kind as error:
        return error
    raise AssertionError(f"there was no {kind.__name__}")


def check_images(client: openai.OpenAI) -> bytes:
    """Returns an image of a green square."""
    made = client.images.generate(prompt="a green square rising with a low tone", n=2, extra_body={"seed": 1})
    first, second = (base64.b64decode(image.b64_json) for image in made.data)
    assert first != second and made.size == "256x256" and Image.open(io.BytesIO(first)).format == "PNG"
    assert color_of(first) == color_of(second) == "green"

    url = "data:image/png;base64," + base64.b64encode(first).decode()
    edit = {"prompt": "a green ball", "output_format": "jpeg", "size": "128x96", "extra_body": {"seed": 2, "steps": 2}}
    ways: list[dict[str, Any]] = [
        {"image": ("a.png", first)},
        {"image": [io.BytesIO(first)]},
        {"images": [{"image_url": url}]},
    ]
    (edited,) = {base64.b64decode(client.images.edit(**edit, **way).data[0].b64_json) for way in ways}
    image = Image.open(io.BytesIO(edited))
    assert (image.format, image.size) == ("JPEG", (128, 96))
    assert edited != base64.b64decode(client.images.generate(**edit).data[0].b64_json)

    error = refusal(openai.BadRequestError, lambda: client.images.generate(prompt="a", background="transparent"))
    assert (error.param, error.type) == ("background", "invalid_request_error")
    return first


def check_videos(client: openai.OpenAI, image: bytes) -> None:
    video = client.videos.create_and_poll(
        model="sora-2", prompt="a green square rising with a low tone", seconds="1", input_reference=("a.png", image)
    )
    assert (video.status, video.progress, video.size, video.seconds) == ("completed", 100, "256x256", "1"), video
    mp4 = client.videos.download_content(video.id).content
    streams = json.loads(ffmpeg("ffprobe", mp4, "-show_streams", "-of", "json"))["streams"]
    assert [s["codec_type"] for s in streams] == ["video", "audio"] and streams[0]["nb_frames"] == "25"
    assert (
        color_of(ffmpeg("ffmpeg", mp4, "-ss", "0.5", "-frames:v", "1", "-c:v", "png", "-f", "rawvideo", "-")) == "green"
    )
    for variant, size in {"thumbnail": (256, 256), "spritesheet": (8 * 256, 256)}.items():
        still = client.videos.download_content(video.id, variant=variant).content
        assert Image.open(io.BytesIO(still)).size == size and color_of(still) == "green"

    # As an argument of its own the client takes only a file.
    reference = {"input_reference": {"image_url": "data:image/png;base64," + base64.b64encode(image).decode()}}
    running = client.videos.create(prompt="a ball", seconds="4", extra_body=reference | {"steps": 1000})
    waiting = client.videos.create(prompt="a ball", size="1280x720")
    assert (waiting.status, waiting.size) == ("queued", "1280x736")
    assert [v.id for v in client.videos.list(limit=2)] == [waiting.id, running.id, video.id]
    refusal(openai.ConflictError, lambda: client.videos.download_content(running.id))
    assert client.videos.delete(waiting.id).deleted and client.videos.delete(running.id).deleted
    refusal(openai.NotFoundError, lambda: client.videos.retrieve(running.id))


def check_server(options: argparse.Namespace, home: Path) -> None:
    with serving(options.reel, home) as url:
        client = openai.OpenAI(base_url=url + "/v1", api_key=KEY, timeout=60)
        assert [model.id for model in client.models.list()] == ["demo"]
        assert (
            refusal(openai.AuthenticationError, client.with_options(api_key="x").models.list).code == "invalid_api_key"
        )
        image = check_images(client)
        check_videos(client, image)
        print("the client made images and a video")
        videos = {
            video.id: client.videos.download_content(video.id).content
            for video in client.videos.list()
            if video.status == "completed"
        }
        interrupted = client.videos.create(prompt="a ball", seconds="4", extra_body={"steps": 1000})  # by SIGTERM
    with serving(options.reel, home) as url:
        client = client.with_options(base_url=url + "/v1")
        assert len(videos) == 1
        assert client.videos.retrieve(interrupted.id).status in ("queued", "in_progress")
        client.videos.delete(interrupted.id)
        assert {video.id: client.videos.download_content(video.id).content for video in client.videos.list()} == videos
    print("the server ended cleanly, and had its results and its queue after a restart")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reel")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", category=DeprecationWarning)  # the client's, about OpenAI's own video service
    with tempfile.TemporaryDirectory() as home:
        check_server(options, Path(home))


if __name__ == "__main__":
    main()
