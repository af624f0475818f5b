"""Uses every part of the page of `reel serve` in headless Chromium, at a desktop's size and at a phone's.

    python tools/page/check.py ./reel [--chromium PATH] [--screenshots FOLDER] [--size desktop|phone] [--only NAME]

It needs ffmpeg. What the page did is checked against the server's jobs and files.
"""

import argparse
import hashlib
import io
import json
import os
import re
import tempfile
import time
import wave
from pathlib import Path
from typing import Any

import miniatures
from PIL import Image, ImageChops
from playwright.sync_api import Locator, Route, expect, sync_playwright
from studio import KEY, SIZES, TIMEOUT, File, Server, Studio

MARKUP = '<img src=x onerror="document.title=1"><script>document.title=2</script></p><b>bold</b> &amp;'


def photo(name: str, color: str, size: tuple[int, int] = (64, 64)) -> File:
    data = io.BytesIO()
    Image.new("RGB", size, color).save(data, "png")
    return name, "image/png", data.getvalue()


def silence() -> File:
    data = io.BytesIO()
    with wave.open(data, "wb") as writer:
        writer.setparams((1, 2, 16000, 0, "NONE", ""))
        writer.writeframes(bytes(32000))
    return "voice.wav", "audio/wav", data.getvalue()


def id_of(data: bytes) -> str:
    return "sha256:" + hashlib.sha256(data).hexdigest()


def result_id(s: Studio, job: dict[str, Any], index: int = 0) -> str:
    """The id that a result has as another job's input."""
    return id_of(s.api(f"files/{job['results'][index]['id']}"))


def log_in(s: Studio) -> None:
    s.page.goto(s.server.url)
    s.page.get_by_label("API key").fill("wrong")
    s.press("Connect")
    s.says("That API key is wrong")
    s.page.get_by_label("API key").fill(KEY)
    expect(s.alert).to_have_count(0)
    s.press("Connect")
    expect(s.field("Prompt")).to_be_visible()
    s.look("start")


def check_form(s: Studio) -> None:
    s.start_over("demo", "Video", Prompt="  \n ", Frames="9")
    before = s.api("jobs")["total"]
    s.press("Generate")
    s.says("Write a prompt")
    expect(s.page.get_by_role("group", name="What the model knows")).to_contain_text("knows only")
    s.page.get_by_label("red or green").select_option("blue")
    expect(s.field("Prompt")).to_have_value("a blue ball moving left with a low tone")
    expect(s.alert).to_have_count(0)

    for wrong, right, words in [
        ({"Width": "wide"}, {"Width": "64"}, "“Width”"),
        ({"Width": "8000", "Height": "8000"}, {"Width": "64", "Height": "64"}, "limit"),
        ({"Frame_rate": "x"}, {"Frame_rate": "12,5"}, "“Frame rate”"),
    ]:
        s.fill(**wrong)
        s.press("Generate")
        s.says(words)
        s.look("refusal")
        s.fill(**right)
        expect(s.alert).to_have_count(0)
    s.choose("Add First frame", ("broken.png", "image/png", b"not an image"))
    s.press("Generate")
    s.says("“First frame”")
    s.press("Remove First frame")
    expect(s.alert).to_have_count(0)

    s.press("16:9")
    expect(s.field("Width")).to_have_value("96")
    prompt, first = "a red ball\n" + MARKUP, photo("<i>first.png", "red")
    s.fill(Prompt=prompt, Seconds="0.5", Negative_prompt="", CFG_scale="2")
    expect(s.field("Frames")).to_have_value("")
    s.choose("Add First frame", first)
    expect(s.page.get_by_role("group", name="First frame")).to_contain_text("<i>first.png")
    s.page.reload()
    expect(s.field("Prompt")).to_have_value(prompt)
    with s.submitting() as job:
        box = s.button("Generate").bounding_box()
        assert box
        for clicks in 1, 2:  # as slow as a hand, which is slower than the server
            if s.phone:
                s.page.touchscreen.tap(box["x"] + 4, box["y"] + 4)
            else:
                s.page.mouse.move(box["x"] + 4, box["y"] + 4)
                s.page.mouse.down(click_count=clicks)
                s.page.mouse.up(click_count=clicks)
            s.page.wait_for_timeout(150)
    job = s.finished(job)
    assert s.api("jobs")["total"] == before + 1
    assert (job["prompt"], job["width"], job["height"], job["fps"], job["frames"]) == (prompt, 96, 64, 12.5, 9), job
    wanted = {"init-img": [id_of(first[2])], "negative-prompt": [""], "cfg-scale": ["2"], "steps": ["1"]}
    assert job["request"] | wanted == job["request"], job
    s.press(s.page.locator("#settings summary"))
    expect(s.page.get_by_role("row", name="CFG scale 2", exact=True)).to_be_visible()
    s.look("settings")
    s.press(s.page.locator("#settings summary"))
    assert s.page.locator("#caption").text_content() == s.tile(job).get_attribute("title") == prompt
    assert s.page.title() == "reel" and s.page.locator("body :is(b, i, script, img[src=x])").count() == 0


def check_queue(s: Studio) -> None:
    s.start_over("demo", "Video", Width="256", Height="256", Steps="1000")
    jobs = []
    for prompt in "a red ball rising", MARKUP, "a blue square falling":
        s.fill(Prompt=prompt)
        with s.submitting() as job:
            s.press("Generate")
        jobs.append(job)
        expect(s.page.locator("#jobs li")).to_have_count(len(jobs))
    rows = s.page.locator("#jobs li")
    expect(rows.first).to_contain_text(re.compile(r"Sampling \d+/1000 · \d+\s(s|min)\sleft"))
    expect(rows.nth(1)).to_contain_text(MARKUP)
    for preview in rows.first.locator("img"), s.media:
        expect(preview).not_to_have_js_property("naturalWidth", 0)
    s.look("queue")
    s.press(rows.first.get_by_role("button", name="Cancel"))
    expect(rows).to_have_count(2)
    expect(rows.first).to_contain_text("Sampling")
    assert [s.api(f"jobs/{job['id']}")["status"] for job in jobs] == ["canceled", "running", "queued"]
    s.press(rows.last.get_by_role("button", name="Cancel"))
    expect(rows).to_have_count(1)
    assert [s.api(f"jobs/{job['id']}")["status"] for job in jobs[1:]] == ["running", "canceled"]
    expect(s.alert).to_have_count(0)

    # Behind another job, a LoRA for another model is found out only when its turn comes.
    s.go("Create")
    s.press("+ Add LoRA")
    with s.submitting():
        s.press("Generate")
    s.press(rows.first.get_by_role("button", name="Cancel"))
    s.says("A job failed")
    s.look("failed")
    s.press("Dismiss")
    expect(s.alert).to_have_count(0)
    expect(s.page.locator("#queue")).to_be_hidden()


def check_images(s: Studio) -> None:
    """Several images of a job, downloads, reuse, vary, compare, search and delete."""
    s.start_over("demo", "Image", Prompt="a green square", Width="256", Height="192", Steps="2", Seed="6", Count="3")
    batch = s.run()
    siblings = s.page.locator("#batch .tile")
    expect(siblings).to_have_count(3)
    s.press(siblings.nth(1))
    second = s.download()
    assert second[2] == s.api(f"files/{batch['results'][1]['id']}")
    s.look("batch")

    s.press("Reuse")
    expect(s.field("Seed")).to_have_value("7")
    same = s.run()
    assert len(same["results"]) == 1 and s.image(same["id"]) == s.image(batch["results"][1]["id"])
    assert s.image(same["id"]) != s.image(batch["id"])
    s.fill(Prompt="a yellow square")
    yellow = s.run()
    assert yellow["seed"] == 7 and s.download()[0] != second[0]
    varied = s.run("Vary")
    assert varied["seed"] != 7 and varied["request"] | {"seed": []} == yellow["request"] | {"seed": []}

    s.press("Compare")
    s.press(s.tile(same))
    expect(s.media).to_have_count(2)
    left, right = (media.bounding_box() for media in s.media.all())
    assert left and right and left["y"] == right["y"] and left["x"] + left["width"] <= right["x"]
    expect(s.page.get_by_role("rowheader")).to_have_text(["Prompt", "Seed"])
    s.look("compare")
    s.press("Stop comparing")

    # While the next result loads, Download must not give the one before. Its first two fetches then fail.
    held: list[Route] = []
    s.page.route(f"**/files/{yellow['results'][0]['id']}", lambda route: held.append(route))
    s.select(yellow)
    link = s.page.get_by_role("link", name="Download")
    for _ in range(2):
        while not held:
            s.page.wait_for_timeout(20)
        assert link.get_attribute("href") is None and s.media.count() == 0
        held.pop().abort()
    s.says("does not answer")
    s.page.unroute_all()
    assert s.download()[2] == s.api(f"files/{yellow['id']}")
    expect(s.alert).to_have_count(0)

    s.go("Gallery")
    thumbnail = s.tile(yellow).locator("img")
    expect(thumbnail).to_have_js_property("naturalHeight", 192)
    expect(thumbnail).to_have_css("object-fit", "contain")
    s.look("gallery")
    s.page.get_by_label("Search").fill("SQUARE yellow")
    expect(s.tiles).to_have_count(2)
    s.select(yellow)
    s.press("Delete")
    s.press(s.page.get_by_role("dialog").get_by_role("button", name="Cancel"))
    s.press("Delete")
    s.press(s.page.get_by_role("dialog").get_by_role("button", name="Delete"))
    expect(s.tiles).to_have_count(1)
    assert [job["id"] for job in s.api("jobs?q=yellow&status=completed")["jobs"]] == [varied["id"]]
    s.go("Gallery")
    s.page.get_by_label("Search").fill("")

    s.start_over("demo", "Video", Prompt="my own words")
    s.send("drop", s.field("Prompt"), second)
    expect(s.field("Prompt")).to_have_value("a green square")
    s.press("Undo")
    expect(s.field("Prompt")).to_have_value("my own words")
    s.choose("Settings from a file", second)
    expect(s.field("Seed")).to_have_value("7")
    assert s.image(s.run()["id"]) == s.image(same["id"])


def check_videos(s: Studio) -> None:
    """Animate, continue, retake, upscale, and two videos side by side."""
    s.start_over("demo", "Image", Prompt="a red ball")
    still = s.run()
    s.press("Animate")
    expect(s.page.get_by_role("group", name="First frame")).to_be_visible()
    s.fill(Width="64", Height="64", Frames="25")
    video = s.run()
    assert video["kind"] == "video" and video["request"]["init-img"] == [result_id(s, still)]
    s.media.evaluate("async v => { await v.play(); await new Promise(f => v.requestVideoFrameCallback(f)); v.pause() }")

    s.press("Continue")
    expect(s.page.get_by_role("group", name="Video to continue")).to_be_visible()
    continued = s.run()
    assert continued["request"]["continue"] == [result_id(s, video)] and "init-img" not in continued["request"]

    s.select(video)
    s.press("Retake")
    expect(s.page.get_by_label("Retake from")).to_have_value("0.35")
    s.drag(s.page.locator(".track"), (0.345, 0.5), (0.1, 0.5))
    s.page.get_by_label("Retake to").press("End")
    s.look("retake")
    s.press("Paint mask")
    s.press("Invert")
    s.press(s.page.get_by_label("Erase"))
    s.drag(s.page.locator("#painter-mask"), (0.5, 0.1), (0.5, 0.9))
    s.press("Use mask")
    expect(s.button("Edit mask")).to_be_visible()
    retaken = s.run()
    mask = s.image(retaken["request"]["mask"][0])
    assert [mask.getpixel((x, 32)) for x in (8, 32)] == [(255, 255, 255), (0, 0, 0)]
    start, end = retaken["request"]["retake"][0].split(":")
    assert 0.05 < float(start) < 0.12 and not end and retaken["request"]["init-video"] == [result_id(s, video)]

    s.press("Compare")
    s.press(s.tile(video))
    expect(s.media).to_have_count(2)
    s.media.first.evaluate("v => { v.currentTime = 0.5 }")
    expect(s.media.last).to_have_js_property("currentTime", 0.5)
    s.press("Stop comparing")

    with s.submitting() as job:
        s.press("Upscale")
        s.press(s.page.get_by_role("dialog").get_by_role("button", name="x2"))
    larger = s.finished(job)
    assert larger["width"] == 128 and larger["request"]["init-video"] == [result_id(s, retaken)]


def check_inputs(s: Studio) -> None:
    """Each way to give a file, and files that the server has forgotten by a restart."""
    s.start_over("demo", "Video", Prompt="a ball", Frames="17")
    first, last, middle = photo("first.png", "white"), photo("last.png", "blue"), photo("middle.png", "green")
    s.send("drop", s.button("Add Last frame"), silence())
    s.says("takes image files")
    s.send("drop", s.button("Add Last frame"), last)
    expect(s.alert).to_have_count(0)
    s.send("paste", s.field("Prompt"), first)
    s.look("paste")
    s.press("First frame")
    s.send("drop", s.field("Prompt"), middle)
    s.press("Keyframe")
    s.page.get_by_label("Keyframe's strength").fill("0,5")
    s.send("drop", s.field("Prompt"), silence())
    expect(s.page.get_by_role("group", name="Audio")).to_be_visible()
    s.look("inputs")

    s.server.stop()
    s.says("does not answer")
    s.server.start()
    expect(s.alert).to_have_count(0)
    request = s.run()["request"]
    ids = [id_of(file[2]) for file in (first, last, middle, silence())]
    assert [request[name][0] for name in ("init-img", "end-img", "keyframe", "audio")] == [
        *ids[:2],
        f"{ids[2]}:8:0.5",
        ids[3],
    ]
    s.start_over("demo", "Image", Prompt="another")
    s.go("Result")
    s.press("Reuse")
    expect(s.page.get_by_label("Keyframe's strength")).to_have_value("0.5")
    expect(s.page.locator(".input")).to_have_count(4)

    # A file from the command line, whose input this server has never seen.
    source, output = s.server.home / "source.png", s.server.home / f"{s.size}.png"
    source.write_bytes(photo("", "purple")[2])
    s.server.generate("-p", "from elsewhere", "-i", str(source), "-W", "64", "-H", "64", "-o", str(output))
    s.send("drop", s.field("Prompt"), (output.name, "image/png", output.read_bytes()))
    s.says("does not have “First frame”")
    expect(s.field("Prompt")).to_have_value("from elsewhere")
    expect(s.page.locator(".input")).to_have_count(0)


def check_other_models(s: Studio) -> None:
    """The form follows the model: a painted mask, a LoRA, and reference images."""
    s.start_over("painter", Prompt="a cat", Width="", Height="", Steps="2")
    for absent in s.field("Seconds"), s.button("Video"), s.button("Add Reference image"), s.button("Add Mask"):
        expect(absent).to_be_hidden()
    s.choose("Add Init image", photo("wall.png", "#406080", (128, 64)))
    s.press("Paint mask")
    easel = s.page.locator("#painter-mask")
    s.drag(easel, (0.8, 0.5), (0.9, 0.5))
    s.press(s.page.get_by_role("dialog").get_by_role("button", name="Undo"))
    s.drag(easel, (0.2, 0.5), (0.3, 0.5))
    s.look("mask")
    s.press("Use mask")
    s.press("+ Add LoRA")
    s.page.get_by_label("LoRA weight").fill("0.5")
    s.fill(Width="128", Height="64")
    s.look("image-model")
    job = s.run()
    assert job["model"] == "painter" and job["request"]["lora"] == ["ink.safetensors:0.5"], job
    changed = ImageChops.difference(s.image(job["id"]), Image.new("RGB", (128, 64), "#406080")).getbbox()
    assert changed == (16, 24, 48, 40), changed  # the stroke, in whole latent pixels
    assert s.run("Upscale")["width"] == 256
    s.press("Edit")
    expect(s.page.get_by_role("group", name="Init image")).to_be_visible()
    expect(s.page.get_by_role("group", name="Mask")).to_have_count(0)
    s.go("Result")
    s.press("Animate")
    expect(s.field("Model")).to_have_value("demo")
    expect(s.page.get_by_role("group", name="First frame")).to_be_visible()
    s.press(s.page.locator("#fields summary", has_text="More settings"))
    s.field("Preset").select_option("dev")
    expect(s.field("Steps")).to_have_attribute("placeholder", "30")
    s.look("more")

    s.start_over("ref2va", "Video", Prompt="a cat", Frames="5")
    references = photo("a.png", "red"), photo("b.png", "blue")
    s.choose("Add Reference image", *references)
    s.look("references")
    with s.submitting() as queued:
        s.press("Generate")
    s.api(f"jobs/{queued['id']}", "DELETE")
    assert queued["request"]["ref-image"] == [id_of(file[2]) for file in references]


def check_control(s: Studio) -> None:
    """An input of which the page knows nothing but what the server says."""
    s.server.stop()
    s.server.start("-m", f"{s.server.home}/sd1.safetensors", "--control-net", f"{s.server.home}/control.safetensors")
    s.page.reload()
    s.start_over("sd1.safetensors", Prompt="a cat")
    expect(s.field("Control strength")).to_be_hidden()
    pose = photo("pose.png", "white")
    s.choose("Add Control image", pose)
    s.field("Control strength").fill("0.5")
    request = s.run()["request"]
    assert (request["control-image"], request["control-strength"]) == ([id_of(pose[2])], ["0.5"])
    s.server.stop()
    s.server.start()
    s.page.reload()
    expect(s.field("Model")).to_have_value("demo")  # the form's model is gone, and its prompt is not
    expect(s.field("Prompt")).to_have_value("a cat")


def check_keyboard(s: Studio) -> None:
    """A job from start to end without the pointer; then a result that is dragged to an input."""
    s.start_over("painter", Prompt="x")
    s.send("drop", s.button("Add Init image"), photo("wall.png", "gray"))
    keys = s.page.keyboard

    def tab_to(target: Locator, key: str = "Tab") -> None:
        expect(target).to_be_visible()
        for _ in range(60):
            keys.press(key)
            if target.evaluate("e => e === document.activeElement"):
                return
        raise AssertionError(f"the Tab key does not reach {target}")

    tab_to(s.button("Paint mask"), "Shift+Tab")
    keys.press("Enter")
    expect(s.page.locator("#painter-mask")).to_be_focused()
    keys.down(" ")
    keys.press("ArrowRight")
    keys.up(" ")
    tab_to(s.button("Use mask"))
    keys.press("Enter")
    expect(s.button("Edit mask")).to_be_focused()
    with s.submitting() as job:
        keys.press("Control+Enter")
    masked = s.finished(job)
    assert s.image(masked["request"]["mask"][0]).getpixel((33, 32)) == (255, 255, 255)
    tab_to(s.button("Vary"))
    with s.submitting() as job:
        keys.press("Enter")
    varied = s.finished(job)
    keys.press("/")
    keys.press("Tab")
    expect(s.tile(varied)).to_be_focused()
    keys.press("ArrowRight")
    keys.press("Enter")
    expect(s.page.locator("#actions a")).to_have_attribute("download", masked["results"][0]["name"])
    if not s.phone:
        s.tile(varied).drag_to(s.page.get_by_role("group", name="Init image"))
        expect(s.page.get_by_role("group", name="Mask")).to_have_count(0)
        assert s.run()["request"]["init-img"] == [result_id(s, varied)]


def check_many_results(s: Studio) -> None:
    """With 5,000 results the page asks for no more than it shows."""
    s.start_over("demo", "Image", Prompt="a ball")
    source = s.server.results / s.run()["id"]
    s.server.stop()
    record = json.loads((source / "job.json").read_text())
    for i in range(5000):
        copy = source.with_name(f"job_COPY_{i}")
        copy.mkdir()
        (copy / "job.json").write_text(json.dumps(record | {"prompt": f"copy number{i}x"}))
        for name in set(record["files"]) - {"job.json"}:
            os.link(source / name, copy / name)
    s.server.start()
    assert s.api("jobs?limit=0&status=completed")["total"] > 5000
    asked, start = len(s.requests), time.monotonic()
    s.page.reload()
    s.go("Gallery")
    expect(s.tiles.first.locator("img")).to_have_js_property("naturalWidth", 64)
    print(f"  with 5,000 results the page loaded in {time.monotonic() - start:.2f} s")
    assert s.tiles.count() <= 150 and sum("/api/" in url for url in s.requests[asked:]) < 100
    count = s.tiles.count()
    s.tiles.last.scroll_into_view_if_needed()
    expect(s.tiles.nth(count)).to_be_attached()
    s.page.get_by_label("Search").fill("number4321x")
    expect(s.tiles).to_have_count(1)


CHECKS = [check_form, check_queue, check_images, check_videos, check_inputs, check_other_models, check_keyboard]
DESKTOP_CHECKS = [check_control, check_many_results]  # nothing in them depends on the size


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reel")
    parser.add_argument("--chromium", default="/usr/bin/chromium")
    parser.add_argument("--screenshots", type=Path)
    parser.add_argument("--size", choices=SIZES)
    parser.add_argument("--only", default="", help="a regular expression for the checks' names")
    options = parser.parse_args()
    expect.set_options(timeout=TIMEOUT)
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        home = Path(folder)
        miniatures.write_all(home)
        browser = playwright.chromium.launch(executable_path=options.chromium, args=["--disable-gpu"])
        for size in [options.size] if options.size else SIZES:
            server = Server(options.reel, home, home / size)
            server.start()
            studio = Studio(browser, server, size, options.screenshots)
            try:
                log_in(studio)
                for check in CHECKS if studio.phone else CHECKS + DESKTOP_CHECKS:
                    if re.search(options.only, check.__name__):
                        start = time.monotonic()
                        check(studio)
                        print(f"{size}: {check.__name__} passed in {time.monotonic() - start:.1f} s", flush=True)
                studio.close()
            except Exception:
                if options.screenshots:
                    studio.page.screenshot(path=options.screenshots / "failure.png")
                print("the browser logged:", *studio.complaints, sep="\n  ")
                raise
            finally:
                server.stop()


if __name__ == "__main__":
    main()
