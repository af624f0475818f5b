"""A server, and its page as a user handles it: by the names of its controls, with a mouse or with a finger."""

import base64
import contextlib
import io
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from PIL import Image
from playwright.sync_api import Browser, Locator, expect

KEY = "key-for-this-check"
TIMEOUT = 30_000  # milliseconds
SIZES: dict[str, dict[str, Any]] = {
    "desktop": {"viewport": {"width": 1440, "height": 900}, "color_scheme": "dark"},
    "phone": {"viewport": {"width": 375, "height": 700}, "is_mobile": True, "has_touch": True},
}

File = tuple[str, str, bytes]  # a name, a media type and the contents


class Server:
    """Serves the demo and the miniatures under home. It keeps its port when it is started again."""

    def __init__(self, reel: str, home: Path, results: Path) -> None:
        self.results, self.home, self.url = results, home, "http://127.0.0.1:0"
        self.command = [reel, "serve", "--backend", "cpu", "--max-steps", "1000", "--out-dir", str(results)]
        for flag, folder in ("model-dir", "models"), ("lora-model-dir", "loras"), ("hires-upscalers-dir", "upscalers"):
            self.command += [f"--{flag}", str(home / folder)]
        self.environment = {"PATH": os.environ["PATH"], "HOME": str(home), "XDG_CONFIG_HOME": str(home)}

    def generate(self, *flags: str) -> None:
        command = [self.command[0], "generate", "--backend", "cpu", "--quiet", *flags]
        subprocess.run(command, check=True, env=self.environment)

    def start(self, *flags: str) -> None:
        command = [*self.command, *flags, "--api-key", KEY, "--listen-port", self.url.split(":")[-1]]
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=self.environment)
        assert self.process.stderr
        self.url = next(line.split()[-1] for line in self.process.stderr if "listening on http://127." in line)

    def stop(self) -> None:
        self.process.kill()
        self.process.communicate()


class Studio:
    def __init__(self, browser: Browser, server: Server, size: str, screenshots: Path | None) -> None:
        self.server, self.size, self.screenshots = server, size, screenshots
        self.phone = size == "phone"
        self.page = page = browser.new_page(reduced_motion="reduce", **SIZES[size])
        page.set_default_timeout(TIMEOUT)
        self.complaints: list[str] = []
        self.requests: list[str] = []
        page.on("pageerror", lambda error: self.complaints.append(str(error)))
        page.on("console", lambda message: self.complaints.append(message.text))
        page.on("request", lambda request: self.requests.append(request.url.removeprefix("blob:")))
        self.alert = page.get_by_role("alert")
        self.tiles = page.locator("#tiles .tile")
        self.media = page.locator("#stage :is(img, video)")

    def api(self, path: str, method: str = "GET") -> Any:
        """Asks the server itself, and gives JSON as values and a file as bytes."""
        url = f"{self.server.url}/api/v1/{path}"
        response = self.page.request.fetch(url, method=method, headers={"Authorization": f"Bearer {KEY}"})
        assert response.ok, response.text()
        return response.json() if "json" in response.headers.get("content-type", "") else response.body()

    def image(self, file_id: str) -> Image.Image:
        return Image.open(io.BytesIO(self.api(f"files/{file_id}"))).convert("RGB")

    def button(self, name: str) -> Locator:
        return self.page.get_by_role("button", name=name, exact=True)

    def field(self, label: str) -> Locator:
        return self.page.locator("#create").get_by_label(label, exact=True).and_(self.page.locator("[name], #model"))

    def press(self, target: str | Locator) -> None:
        locator = self.button(target) if isinstance(target, str) else target
        locator.tap() if self.phone else locator.click()

    def go(self, panel: str) -> None:
        if self.phone:
            self.press(self.page.locator("#tabs button", has_text=panel))

    def fill(self, **values: str) -> None:
        """Types into fields, named by their labels with underscores for spaces, and unfolds those that need it."""
        self.go("Create")
        for label, value in values.items():
            field = self.field(label.replace("_", " "))
            field.wait_for(state="attached")
            if not field.is_visible():
                self.press(field.locator("xpath=ancestor::details/summary"))
            field.fill(value)

    def start_over(self, model: str, output: str = "", **values: str) -> None:
        """Empties the form, and fills it for a tiny job."""
        self.go("Create")
        self.field("Model").select_option(model)
        self.press("Reset all")
        expect(self.page.get_by_role("status")).to_contain_text("The form is reset")
        expect(self.field("Prompt")).to_have_value("")
        if output:
            self.press(output)
        self.fill(**{"Width": "64", "Height": "64", "Steps": "1"} | values)

    @contextlib.contextmanager
    def submitting(self) -> Iterator[dict[str, Any]]:
        """Gives the job that its block queues, which is filled in after the block."""
        job: dict[str, Any] = {}
        with self.page.expect_response(lambda r: r.url.endswith("/jobs") and r.status == 202) as response:
            yield job
        job |= response.value.json()

    def finished(self, job: dict[str, Any]) -> dict[str, Any]:
        """Waits until a job's result is on the stage."""
        job = self.api(f"jobs/{job['id']}?wait=60")
        assert job["status"] == "completed", job
        expect(self.page.locator("#actions a[href]")).to_have_attribute("download", job["results"][0]["name"])
        expect(self.media).to_have_js_property("videoWidth" if job["kind"] == "video" else "naturalWidth", job["width"])
        expect(self.tile(job)).to_have_count(1)
        return job

    def run(self, button: str = "Generate") -> dict[str, Any]:
        with self.submitting() as job:
            self.press(button)
        return self.finished(job)

    def tile(self, job: dict[str, Any], index: int = 0) -> Locator:
        return self.page.locator(f"#tiles [value='{job['results'][index]['id']}']")

    def select(self, job: dict[str, Any], index: int = 0) -> None:
        self.go("Gallery")
        self.press(self.tile(job, index))

    def download(self) -> File:
        with self.page.expect_download() as download:
            self.press(self.page.get_by_role("link", name="Download"))
        name = download.value.suggested_filename
        return name, "image/png" if name.endswith("png") else "video/mp4", Path(download.value.path()).read_bytes()

    def choose(self, button: str, *files: File) -> None:
        with self.page.expect_file_chooser() as chooser:
            self.press(button)
        chooser.value.set_files([{"name": name, "mimeType": kind, "buffer": data} for name, kind, data in files])

    def send(self, event: str, target: Locator, file: File) -> None:
        """Drops or pastes a file. A browser takes neither from outside when it is driven, so the event is made here."""
        target.evaluate(
            """(element, [event, name, type, data]) => {
                const files = new DataTransfer();
                files.items.add(new File([Uint8Array.from(atob(data), c => c.charCodeAt(0))], name, {type}));
                const init = {bubbles: true, cancelable: true, dataTransfer: files, clipboardData: files};
                element.dispatchEvent(new (event === "drop" ? DragEvent : ClipboardEvent)(event, init));
            }""",
            [event, file[0], file[1], base64.b64encode(file[2]).decode()],
        )

    def drag(self, area: Locator, start: tuple[float, float], end: tuple[float, float]) -> None:
        """Drags between two points, given as fractions of an element's sides."""
        area.scroll_into_view_if_needed()
        box = area.bounding_box()
        assert box
        first, last = ({"x": box["x"] + x * box["width"], "y": box["y"] + y * box["height"]} for x, y in (start, end))
        if self.phone:
            touch = self.page.context.new_cdp_session(self.page)
            for kind, points in ("touchStart", [first]), ("touchMove", [last]), ("touchEnd", []):
                touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        else:
            self.page.mouse.move(**first)
            self.page.mouse.down()
            self.page.mouse.move(**last, steps=3)
            self.page.mouse.up()

    def says(self, words: str) -> None:
        """Expects one message, wholly on screen, and in the form's words."""
        expect(self.alert).to_contain_text(words)
        expect(self.alert).to_be_in_viewport(ratio=1)
        unquoted = re.sub(r'"[^"]*"', "", self.alert.inner_text())
        assert not re.search(r"--|`|\w_\w|[Ff]etch", unquoted), unquoted

    def look(self, name: str) -> None:
        """Checks that nothing sticks out sideways and that each control has a name, and perhaps takes a screenshot."""
        wide = "e => e.scrollWidth > e.clientWidth + 1"
        assert not self.page.locator("html, .scroll, #about, dialog").evaluate_all(f"all => all.some({wide})"), name
        for role in "button", "textbox", "combobox", "slider", "checkbox":
            expect(self.page.get_by_role(role, name=re.compile(r"^\W*$"))).to_have_count(0)
        if self.screenshots:
            self.page.screenshot(path=self.screenshots / f"{self.size}-{name}.png")

    def close(self) -> None:
        # The browser itself logs each request that is refused or broken off.
        assert all(text.startswith("Failed to load resource") for text in self.complaints), self.complaints
        assert all(url.startswith(self.server.url + "/") for url in self.requests if not url.startswith("data:"))
        self.page.close()
