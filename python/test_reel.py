"""Tests the installed wheel on the demo model. Run it as .ci/install does, from outside the checkout."""

import logging
import os
import pickle
import re
import signal
import struct
import subprocess
import sys
import tempfile
import threading
import unittest
import unittest.mock
import wave
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import reel

DEMO = Path(__file__).parents[1] / "assets" / "demo"
SMALL: reel.GenerateOptions = {"width": 64, "height": 32, "video_frames": 9, "steps": 2}
PIXELS = np.random.default_rng(1).integers(0, 256, (32, 64, 3), np.uint8)


class Test(unittest.TestCase):
    pipeline: reel.Pipeline

    @classmethod
    def setUpClass(cls) -> None:
        logging.getLogger("reel").addHandler(logging.NullHandler())
        cls.pipeline = cls.enterClassContext(reel.Pipeline(backend="cpu", progress=False))

    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def generate(self, **options: Any) -> reel.Result:
        return self.pipeline.generate("a red ball", **(dict(SMALL) | options))  # type: ignore[arg-type]

    def python(self, *lines: str) -> subprocess.Popen[str]:
        command = [sys.executable, "-c", "\n".join(lines)]
        return subprocess.Popen(command, cwd=self.folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    def test_three_lines_make_the_demo_clip(self) -> None:
        child = self.python(
            "import reel",
            'result = reel.Pipeline().generate("a red ball moving left with a high tone")',
            'result.save("ball.mp4")',
        )
        printed, said = child.communicate()
        self.assertEqual((child.returncode, printed), (0, ""), said)
        self.assertRegex(said, r"(?s)built-in demo.*denoise: +\d+%.*decode video")
        self.assertEqual((self.folder / "ball.mp4").read_bytes()[4:8], b"ftyp")

    def test_the_frames_show_the_prompt(self) -> None:
        result = self.pipeline.generate(prompt="a blue ball moving left with a high tone")
        self.assertEqual((result.frames.shape, result.frames.dtype), ((25, 256, 256, 3), np.uint8))
        self.assertEqual((result.fps, result.seed, result.sample_rate), (24, 42, 48000))
        first, last = (np.nonzero(frame[:, :, 2] > 200)[1].mean() for frame in result.frames[[0, -1]])
        self.assertLess(last, first - 20)
        self.assertEqual((result.alpha.shape, result.alpha.min()), ((25, 256, 256, 1), 255))
        self.assertLess(result.frames[..., 0].max(), 128)

    def test_the_arrays_are_what_is_saved(self) -> None:
        result = self.generate()
        result.save(self.folder / "猫_%d.png", output_begin_idx=1)
        assert_array_equal(
            result.frames, [Image.open(self.folder / f"猫_{i + 1}.png").convert("RGB") for i in range(9)]
        )
        result.save(str(self.folder / "a.wav"))
        with wave.open(str(self.folder / "a.wav")) as file:
            samples = np.frombuffer(file.readframes(file.getnframes()), "<i2").reshape(-1, file.getnchannels())
        assert result.audio is not None
        assert_allclose(result.audio, samples / 32768, atol=1e-4)
        self.assertGreater(result.audio.max(), 1e-3)
        self.assertFalse(result.frames.flags.writeable or result.audio.flags.writeable)

    def test_a_tilde_in_an_output_is_the_home_folder(self) -> None:
        result = self.generate()
        with unittest.mock.patch.dict(os.environ, HOME=str(self.folder), USERPROFILE=str(self.folder)):
            result.save("~/a.wav")
        self.assertTrue((self.folder / "a.wav").exists())

    def test_saving_takes_options(self) -> None:
        still = self.generate(video_frames=1)
        self.assertIsNone(still.audio)
        still.save(self.folder / "a.png")
        still.save(self.folder / "b.png", disable_image_metadata=True)
        self.assertIn(b"a red ball", (self.folder / "a.png").read_bytes())
        self.assertNotIn(b"a red ball", (self.folder / "b.png").read_bytes())
        self.pipeline.generate_file(self.folder / "c.png", "a red ball", width=64, height=32, steps=2, batch_count=2)
        assert_array_equal(Image.open(self.folder / "c_0.png").convert("RGB"), still.frames[0])
        self.assertIn(b"Seed: 43", (self.folder / "c_1.png").read_bytes())

    def test_a_random_seed_is_told(self) -> None:
        first, second = self.generate(seed=-1), self.generate(seed=-1)
        self.assertNotEqual(first.seed, second.seed)
        assert_array_equal(self.generate(seed=np.int64(first.seed)).frames, first.frames)
        self.assertEqual(self.generate(seed=2**62 + 1).seed, 2**62 + 1)

    def test_a_long_video_stays_in_memory(self) -> None:
        self.assertEqual(len(self.generate(width=32, video_frames=257, fps=240, steps=1).frames), 257)

    def test_an_image_is_the_same_in_every_form(self) -> None:
        def animated(image: object) -> Any:
            return self.generate(init_img=image, image_crf=0, video_frames=1, steps=1).frames

        path, turned = self.folder / "a.png", self.folder / "turned.png"
        Image.fromarray(PIXELS).save(path)
        exif = Image.Exif()
        exif[0x0112] = 6  # to be turned clockwise
        Image.fromarray(np.rot90(PIXELS)).save(turned, exif=exif)
        want = animated(path)
        opaque = np.dstack([PIXELS, np.full((32, 64), 255, np.uint8)])
        for image in str(path), Image.open(path), Image.open(turned), PIXELS, PIXELS / 255, np.asfortranarray(opaque):
            assert_array_equal(animated(image), want)
        assert_array_equal(animated(Image.fromarray(PIXELS).convert("CMYK")), want)
        white = PIXELS[:, :, :1] > 127
        assert_array_equal(animated(white), animated(Image.fromarray(white[:, :, 0])))
        self.assertFalse(np.array_equal(animated(white), want))

    def test_tuples_and_lists_are_the_commands_values(self) -> None:
        path = self.folder / "a:1.png"
        Image.fromarray(PIXELS).save(path)
        want = self.generate(keyframe=f"{path}:4:0.5", sigmas="1,0.5", image_crf=0, steps=None).frames
        for keyframe in (PIXELS, 4, 0.5), [(path, np.int32(4), 0.5)]:
            got = self.generate(keyframe=keyframe, sigmas=np.array([1, 0.5]), image_crf=0, steps=None)
            assert_array_equal(got.frames, want)

        source = self.generate(video_frames=25)
        source.save(self.folder / "frames" / "%02d.png")
        retaken = self.generate(init_video=self.folder / "frames", retake=(0.5, None), video_frames=None, seed=1)
        same = [np.array_equal(a, b) for a, b in zip(retaken.frames, source.frames, strict=True)]
        self.assertEqual(same, [True] * 12 + [False] * 13)

    def test_mistakes_raise_their_kind(self) -> None:
        cases: list[tuple[type[Exception], str, dict[str, Any]]] = [
            (TypeError, "did you mean steps?", {"num_inference_steps": 2}),
            (TypeError, "did you mean width?", {"widht": 2}),
            (TypeError, "give backend to Pipeline()", {"device": "cpu"}),
            (TypeError, "audio takes no ndarray", {"audio": np.zeros((9, 2))}),
            (ValueError, "must be a whole number", {"steps": 2.5}),
            (reel.RequestError, "must be finite", {"cfg_scale": float("nan")}),
            (reel.RequestError, "hires_steps has no effect without hires;", {"hires_steps": 2}),
            (reel.RequestError, "absent.mp4", {"continue_": Path("absent.mp4")}),
            (reel.RequestError, "shape (3, 32, 64)", {"init_img": PIXELS.transpose(2, 0, 1)}),
            (reel.RequestError, "from 0.0 to 255.0", {"init_img": PIXELS * 1.0}),
            (reel.RequestError, "int64", {"init_img": PIXELS.astype(np.int64)}),
            (reel.ModelError, "absent.safetensors", {"lora": (Path("absent.safetensors"), 0.5)}),
            (reel.ModelError, "option hires_upscaler", {"hires": True}),
        ]
        for kind, text, options in cases:
            with self.subTest(text), self.assertRaisesRegex(kind, re.escape(text)):
                self.generate(**options)
        with self.assertRaises(ValueError):
            self.pipeline.generate("a", steps="many")  # type: ignore[arg-type]  # mypy fails unless it sees this too
        self.assertRaises(reel.ModelError, reel.Pipeline, self.folder / "absent.gguf", backend="cpu")
        self.assertRaises(reel.DeviceError, reel.Pipeline, backend="abacus")
        self.assertRaises(MemoryError, reel.Pipeline(backend="cpu", max_ram="1MiB").generate, "a")
        result = self.generate()
        self.assertRaises(OSError, result.save, self.folder / "a.txt")
        self.assertRaises(ValueError, result.save, self.folder / "a.mp4\0.txt")
        self.assertRaises(TypeError, pickle.dumps, result)
        self.assertEqual(list(self.folder.iterdir()), [])

    def test_lost_audio_is_a_warning(self) -> None:
        data = bytearray((DEMO / "audio_vae.safetensors").read_bytes())
        start = 8 + struct.unpack_from("<Q", data)[0]
        data[start:] = b"\xff" * (len(data) - start)  # NaNs
        (self.folder / "vae.safetensors").write_bytes(data)
        damaged = reel.Pipeline(DEMO, audio_vae=self.folder / "vae.safetensors", backend="cpu", progress=False)
        with damaged, self.assertWarns(reel.AudioLostWarning):
            result = damaged.generate("a red ball", **SMALL)
        self.assertEqual((len(result.frames), result.audio), (9, None))
        self.assertRaisesRegex(reel.RequestError, "closed", damaged.generate, "a red ball")

    def test_callbacks_run_on_the_callers_thread(self) -> None:
        seen: list[tuple[reel.Progress, threading.Thread]] = []
        previews: list[Any] = []
        with self.assertLogs("reel") as logs:
            self.generate(
                width=60, progress=lambda at: seen.append((at, threading.current_thread())), on_preview=previews.append
            )
        self.assertIn("unless exact_size is set", "".join(logs.output))
        self.assertEqual({thread for _, thread in seen}, {threading.current_thread()})
        ends = [at for at, _ in seen if at.fraction == 1]
        self.assertEqual([at.stage for at in ends], ["text", "denoise", "decode audio", "decode video"])
        self.assertEqual(ends[1], ("denoise", 1, 2, 2))
        self.assertEqual([preview.shape for preview in previews], [(32, 64, 3)] * 2)

    def test_an_exception_in_a_callback_stops_the_work(self) -> None:
        def fail(at: reel.Progress) -> None:
            if at.step:
                raise KeyError

        want = self.generate().frames
        with self.assertRaises(KeyError):
            self.pipeline.generate_file(self.folder / "a.avi", "a red ball", steps=1000, progress=fail)
        self.assertEqual(list(self.folder.iterdir()), [])
        with ThreadPoolExecutor() as pool:
            for result in pool.map(lambda _: self.generate(), range(2)):
                assert_array_equal(result.frames, want)

    def test_ctrl_c_stops_the_work(self) -> None:
        child = self.python(
            "import reel, signal",
            "signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it",
            'pipeline = reel.Pipeline(backend="cpu", progress=lambda at: at.step == 1 and print(flush=True))',
            "try:",
            '    pipeline.generate_file("long.avi", "a red ball", steps=1000)',
            "except KeyboardInterrupt:",
            '    pipeline.generate_file("after.png", "a red ball", width=32, height=32, steps=1, progress=False)',
        )
        assert child.stdout is not None
        child.stdout.readline()
        child.send_signal(signal.SIGINT)
        said = child.communicate()[1]
        self.assertEqual((child.returncode, os.listdir(self.folder)), (0, ["after.png"]), said)

    def test_a_forked_process_gets_an_error(self) -> None:
        child = self.python(
            "import os, reel",
            'pipeline = reel.Pipeline(backend="cpu")',
            'os.wait() if os.fork() else pipeline.generate("a red ball")',
        )
        self.assertIn("ReelError: reel was in use before this process was forked", child.communicate()[1])


if __name__ == "__main__":
    unittest.main()
