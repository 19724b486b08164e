"""The page, in headless Chromium."""

import os
import re
import urllib.request

import pytest
from PIL import Image

from tests.api.web import BLUE, HOSTILE, RED, SCENE, TOKEN, post
from tests.daemon import wait_for
from tests.models import picture
from tests.support import ROOT, program
from tests.vision.detectors import encoded

webdriver = pytest.importorskip("selenium.webdriver", reason="needs selenium: pip install '.[dev]'")

QUIET = "no-first-run disable-background-networking disable-component-update disable-sync disable-quic"
BOXES = """
const picture = document.getElementById("picture"), all = picture.getBoundingClientRect();
return [...document.querySelectorAll(".box")].reverse().flatMap((box) => {
  const { left, top, right, bottom } = box.getBoundingClientRect();
  return [left - all.left, top - all.top, right - all.left, bottom - all.top]
    .map((each) => each * picture.naturalWidth / all.width);
});"""
DROP = """
const dataTransfer = new DataTransfer();
dataTransfer.items.add(new File([new Uint8Array(arguments[0])], "photo"));
document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));"""


def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium", "chromium")
    for flag in ("headless", "disable-gpu", "disable-dev-shm-usage", *QUIET.split()):
        options.add_argument(f"--{flag}")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    return webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver", "chromium-driver")))


class Page:
    def __init__(self, browser, folder):
        self.browser, self._folder = browser, folder

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def texts(self, selector):
        """Of the visible matches, once there are any."""
        script = "return [...document.querySelectorAll(arguments[0])]"
        script += ".filter((each) => each.checkVisibility()).map((each) => each.innerText)"
        return wait_for(lambda: self.browser.execute_script(script, selector), selector)

    def wait(self, selector, pattern):
        return wait_for(lambda: re.search(pattern, self.texts(selector)[0]), f"{pattern} in {selector}")

    def unlock(self, token):
        self.texts("#gate")
        self.find("#token").send_keys(f"{token}\n")

    def choose(self, model):
        self.texts("#model")
        self.find(f"option[value={model}]").click()

    def upload(self, name, content):
        (self._folder / name).write_bytes(content)
        self.find("#file").send_keys(str(self._folder / name))

    def resize(self, width, height):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 600}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)


@pytest.fixture(scope="module")
def browser(web):
    with chromium() as driver:
        driver.get(f"http://{web.http}/")
        yield driver


@pytest.fixture
def page(browser, tmp_path):
    """Unlocked. Afterwards, no script may have failed and the security policy may have blocked nothing."""
    page = Page(browser, tmp_path)
    page.resize(1200, 900)
    browser.execute_script("sessionStorage.setItem('token', arguments[0])", TOKEN)
    browser.refresh()
    page.wait("#state", "Ready")
    yield page
    assert [entry for entry in browser.get_log("browser") if entry["source"] != "network"] == []


def test_its_files_are_public_and_under_a_strict_policy(web):
    for path in ("/", "/page/main.js", "/page/sample.jpg"):
        with urllib.request.urlopen(f"http://{web.http}{path}") as response:
            policy = response.headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and not re.search(r"unsafe|\*|http", policy)
    assert web.get("/page/../http.py")[0] == 404
    for file in (ROOT / "edged/api/page").iterdir():
        assert not re.search(r"https?://(?!www.w3.org/2000/svg)", file.read_text()), file


def test_it_asks_for_the_token(page):
    page.browser.execute_script("sessionStorage.clear()")
    page.browser.refresh()
    page.unlock("wrong")
    page.wait("#refusal", "not one of this daemon's")
    assert "colours" not in page.browser.page_source
    page.unlock(TOKEN)
    assert "colours" in page.texts("#models h2") and TOKEN not in page.browser.current_url


def test_models_with_their_engines_and_failures(page):
    assert page.texts("#models h2") == ["colours", "odd", "things", "<i>broken"]
    assert re.match(r"reference.*ms\s+In use: 1 lane", page.texts(".engines .chosen")[0], re.DOTALL)
    assert "tflite" in page.texts("#models .problem")[0].lower()


def test_why_an_engine_is_not_used(page):
    script = """
    const [note] = arguments, { showModels } = await import("./page/models.js");
    const headers = { Authorization: `Bearer ${sessionStorage.getItem("token")}` };
    const model = (await (await fetch("v1/models", { headers })).json()).models[1];
    model.engines.unshift({ ...model.engines[0], engine: "other", lanes: 0, milliseconds: 0, note });
    showModels([model]);"""
    page.browser.execute_script(script, HOSTILE)
    assert page.texts(".engines .why")[1] == f"Not used: {HOSTILE}"


def test_live_figures_follow_the_traffic(page, web):
    assert page.texts("#temperature .value") == ["47.2"]
    answers = int(page.wait("#throughput .faint:not(.value)", r"(\d+) answer")[1])
    post(web, "/v1/classify?model=colours", picture("red"))
    page.wait("#throughput .faint:not(.value)", f"^{answers + 1} answer")
    assert float(page.texts("#throughput .value")[0]) > 0 and float(page.texts("#latency .value")[0]) > 0


def test_an_upload_gives_bars_and_a_hostile_label_stays_text(page):
    page.choose("odd")
    page.upload("red.jpg", picture("red"))
    assert page.texts("#bars .name")[0] == HOSTILE
    assert page.find("#bars .fill").get_attribute("style").startswith("width: 98.")
    page.choose("things")
    page.wait("#outcome", "Found")
    page.browser.execute_script(DROP, list(picture("lime")))
    page.wait(".box", re.escape(HOSTILE))
    assert page.browser.title == "edged" and not page.browser.find_elements("css selector", "b, i, [onerror]")


@pytest.mark.parametrize(("kind", "width"), [("JPEG", 1200), ("JPEG", 360), ("PNG", 360)])
def test_boxes_lie_on_the_upright_picture(page, kind, width):
    exif = Image.Exif()
    exif[0x0112] = 6
    page.resize(width, 800)
    page.choose("things")
    large = SCENE.resize((1200, 960)).transpose(Image.Transpose.ROTATE_90)
    page.upload(f"turned.{kind}", encoded(large, kind, exif=exif))
    assert page.texts("#bars .name") == ["person", "car"]
    assert page.browser.execute_script(BOXES) == pytest.approx([3 * edge for edge in RED + BLUE], abs=3)
    assert page.browser.execute_script("return document.documentElement.scrollWidth") <= width


def test_a_bad_file_is_explained_and_the_sample_still_works(page):
    page.upload("notes.jpg", b"not a picture")
    assert "picture" in page.texts("#failure")[0]
    page.find("#sample").click()
    assert page.texts("#bars .name")[0] == "red" and not page.find("#failure").is_displayed()
