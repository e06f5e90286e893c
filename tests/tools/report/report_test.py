"""Uses the page of `partita strategy report` in a browser. ctest sets PARTITA and WRITE_PAGES."""

import json
import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

from browser import Browser
from selenium.webdriver.common.keys import Keys

CASES = Path(__file__).resolve().parents[2] / "cases"
TEXT_DIMS = ["--dim", "batch=8", "--dim", "seq=16"]
MARKUP = "</script><img src=x onerror=\"document.title='run'\"><!--<script>"
SELECTED_ROW = ".row[aria-current=true] .name bdi"


class PageTest(unittest.TestCase):
    browser: Browser
    folder: Path

    @classmethod
    def setUpClass(cls) -> None:
        chromedriver = shutil.which("chromedriver")
        if chromedriver is None:
            raise RuntimeError("install what third_party/debian-test-packages.txt lists")
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        subprocess.run([os.environ["WRITE_PAGES"], cls.folder], check=True)

        config = json.loads((CASES / "llama/hf/config.json").read_text())
        (cls.folder / "config.json").write_text(json.dumps({**config, "num_hidden_layers": 126}))
        cls.report("deep", str(cls.folder), *TEXT_DIMS, "--tensor-parallel", "2")
        six = str(CASES / "six_matmul/model.onnx")
        cls.report("six", six, "--shard", "matmul2=((1,8),(8,1))", "--memory-limit", "4GiB")
        cls.report("six_loaded", six, "--load-strategy", "six.strategy")
        training = ["--train", "--loss", "causal-lm", "--zero", "1", "--tensor-parallel", "2"]
        cls.report("training", str(CASES / "gpt2/hf"), *TEXT_DIMS, *training)

        cls.browser = Browser(chromedriver)
        cls.addClassCleanup(cls.browser.driver.quit)

    @classmethod
    def report(cls, name: str, *job: str) -> None:
        saved = f"{name}.strategy"
        for words in (
            ["plan", *job, "--devices", "8", "--cluster", "h100", "--save-strategy", saved],
            ["strategy", "report", saved, "-o", f"{name}.html"],
        ):
            command = [os.environ["PARTITA"], *words]
            subprocess.run(command, cwd=cls.folder, check=True, stdout=subprocess.DEVNULL)

    def open(self, name: str, width: int = 1280, theme: str = "light") -> Browser:
        self.page = self.folder / f"{name}.html"
        self.browser.open(self.page, width, theme=theme)
        return self.browser

    def tearDown(self) -> None:
        self.assertEqual(self.browser.take_console(), [])
        self.assertEqual(self.browser.take_requests(), [self.page.as_uri()])

    def test_summary_labels_its_predictions(self) -> None:
        page = self.open("two")
        self.assertEqual(
            page.text("#step"),
            "Steppredicted 4.00 ms Kernels 3.00 ms Waiting for collectives 1.00 ms",
        )
        self.assertIn("devicepredicted 30.0 MiBfits in 40.0 MiB", page.text("#peak"))

    def test_layout_has_a_square_for_each_device(self) -> None:
        page = self.open("training")
        self.assertEqual(page.text("#layout .figure"), "Data 4 × tensor 2")
        self.assertEqual((page.count(".group"), page.count(".device")), (4, 8))

    def test_recipes_are_compared_by_time_and_fit(self) -> None:
        self.assertEqual(
            self.open("two").texts("#recipes tbody tr"),
            [
                "This plan 4.00 ms 30.0 MiB",
                "Data parallel 3.00 ms 50.0 MiB does not fit",
                "Tensor parallel 6.00 ms 5.00 MiB 1.50× slower",
            ],
        )

    def test_graph_has_edges_and_marks_reshards(self) -> None:
        page = self.open("two")
        self.assertEqual(page.texts(".row .name bdi"), ["x", "first", "second"])
        self.assertEqual(page.find(".edges path").get_attribute("d").count("M"), 2)
        self.assertEqual(page.texts(".row.transfer"), ["all-reduce of 3.00 MiB among 4"])

    def test_colours_follow_what_is_split(self) -> None:
        pies = self.open("two").evaluate(
            "[...document.querySelectorAll('.row .pie')]"
            ".map(pie => pie.style.background.match(/--\\w+/g))"
        )
        self.assertEqual(pies, [["--leading", "--later", "--copies"], ["--leading", "--summed"]])

    def test_click_shows_details(self) -> None:
        page = self.open("two")
        page.click(".row[title=first]")
        details = page.text("#details")
        for part in (
            "--shard 'first=((2,1),(1,2))'",
            "Leading dimension of 32 2 ways",
            "The same work on 2 devices",
            "Chosen by a checkpoint, and at first by the user.",
            "Kernels 1.00 ms Share of the step 25%",
            "((8,1),(1,1)) +250 µs −2.00 MiB",
            "Read by second",
        ):
            self.assertIn(part, details)

    def test_keyboard_moves_through_the_graph(self) -> None:
        page = self.open("two")
        page.press("/", "first", Keys.ENTER, Keys.ARROW_DOWN)
        self.assertEqual(page.text("#details h2"), "second")
        page.press(Keys.HOME)
        self.assertEqual(page.text("#details h2"), "x")
        page.press(Keys.ESCAPE)
        self.assertEqual(page.count(SELECTED_ROW), 0)

    def test_timeline_selects_and_enlarges(self) -> None:
        page = self.open("two")
        # The first op takes the first quarter of the step.
        left = -page.find("#timeline svg").size["width"] // 2 + 120
        page.drag("#timeline svg", left, left)
        self.assertEqual(page.text("#details h2"), "first")
        page.drag("#timeline svg", left, left + 60)
        self.assertEqual(page.texts("#timeline .on-kernel"), ["first", "second", "first"])

    def test_memory_is_drawn_to_the_scale_of_its_limit(self) -> None:
        page = self.open("two")
        self.assertIn("peaks at 30.0 MiB in second", page.text("#memory .caption"))
        zero, peak, limit = page.evaluate(
            "['.grid', '.peak', '.limit'].map(mark => document.querySelector(mark).getBBox())"
            ".map(box => box.y + box.height / 2)"
        )
        self.assertAlmostEqual((zero - peak) / (zero - limit), 30 / 40, places=3)

    def test_limit_is_the_users_even_after_loading(self) -> None:
        self.assertEqual(self.open("six_loaded").text(".limit-label"), "Limit 4.00 GiB")

    def test_hidden_collectives_add_nothing_to_the_step(self) -> None:
        page = self.open("overlap")
        self.assertIn("collectives 1.50 ms Kernels hide another 1.50 ms", page.text("#step"))
        self.assertEqual(page.texts(".row.item .time"), ["1.00 ms", "3.50 ms"])

    def test_hostile_names_stay_text(self) -> None:
        page = self.open("hostile")
        self.assertEqual(page.text("h1"), "</title><img src=x>\\xff")
        self.assertEqual(page.text(".notice"), MARKUP)
        odd = "it's \\xff\\xc0 /* script */ /* data */ &amp; \\x1b é"
        self.assertEqual(page.texts(".row .name bdi"), ["x", MARKUP, odd])
        self.assertIn("--shard 'it'\\''s ", page.text(".pin code"))
        page.press("/", "<img", Keys.ENTER)
        self.assertEqual(page.text("#details h2"), MARKUP)
        page.press("/", "__proto__", Keys.ENTER)
        self.assertEqual(page.text("#details h2"), "__proto__")
        self.assertEqual((page.count("img"), page.count("script")), (0, 2))

    def test_says_what_a_file_lacks(self) -> None:
        page = self.open("tuples")
        self.assertIn(
            "no device count, no predicted times or memory, no edges", page.text(".notice")
        )
        self.assertEqual(page.texts("nav a"), ["Graph"])
        page.press("/", "op4321", Keys.ENTER)
        self.assertEqual(page.text(".pin code"), "--shard 'op4321=((2,1),(1,2))'")
        self.assertEqual(page.text(SELECTED_ROW), "op4321")
        self.assertEqual(page.count(".predicted"), 0)
        self.assertLess(page.count("*"), 1500)

    def test_empty_plan_opens(self) -> None:
        self.assertEqual(self.open("empty").texts(".figure"), ["One device"])

    def test_pin_is_shown_as_it_was_given(self) -> None:
        page = self.open("six")
        page.click(".row[title=matmul2]")
        self.assertEqual(page.text(".pin code"), "--shard 'matmul2=((1,8),(8,1))'")
        self.assertEqual(page.text(".chooser"), "Chosen by the user.")

    def test_126_layers_stay_folded(self) -> None:
        page = self.open("deep")
        self.assertIn("126 layers", page.text(".tiles"))
        while page.count(".toggle[aria-expanded=false]"):
            page.click(".toggle[aria-expanded=false]")
        # Fewer elements than the model has ops, even with every fold open.
        self.assertLess(page.count("*"), 3000)

        page.press("/", "layers.100.mlp.up_proj", Keys.ENTER)
        self.assertEqual(page.text("#details h2"), "model.layers.100.mlp.up_proj")
        self.assertEqual(page.text(SELECTED_ROW), "mlp.up_proj")
        self.assertIn("Layer 100", page.texts("#timeline .band"))
        page.click(".next")
        self.assertEqual(page.count(".row[title='model.layers.101.mlp.up_proj']"), 1)
        while page.count(".toggle[aria-expanded=true]"):
            page.click(".toggle[aria-expanded=true]")
        self.assertEqual(page.count(".row[title*='mlp.up_proj']"), 0)

    def test_search_counts_its_matches(self) -> None:
        page = self.open("deep")
        page.press("/", "UP_PROJ dot")
        self.assertIn("126 matches", page.text("#matches .caption"))
        page.click("#match-3")
        self.assertEqual(page.text("#details h2"), "model.layers.3.mlp.up_proj")
        page.press("/", "no such op", Keys.ENTER)
        self.assertEqual(page.text("#matches"), "0 matches")

    def test_training_shows_its_three_phases(self) -> None:
        page = self.open("training")
        self.assertIn("ZeRO 1", page.text(".facts"))
        self.assertEqual(page.texts("#timeline .band")[:3], ["Forward", "Backward", "Update"])
        self.assertIn("Optimizer state", page.text("#memory .legend"))

    def test_schedule_has_a_bar_for_each_task_and_the_bubble_of_equal_stages(self) -> None:
        page = self.open("stages")
        self.assertIn("4 stages 2 virtual stages 8 microbatches", page.text(".facts"))
        # (V * M + P - 1) * 3 ms, and (P - 1) / (V * M).
        self.assertIn("waits for 19%", page.text("#pipeline .caption"))
        for colour in ("forward", "forwardPale", "backward", "backwardPale"):
            self.assertEqual(page.find(f"#pipeline .{colour}").get_attribute("d").count("M"), 32)
        self.assertEqual(page.texts("#pipeline tbody tr")[1], "1 8–15 1, 5 84% 29.0 MiB")

    def test_schedule_of_16_stages_and_512_microbatches_can_be_enlarged(self) -> None:
        page = self.open("long")
        self.assertLess(self.page.stat().st_size, 2 << 20)
        self.assertLess(page.count("#pipeline *"), 2000)
        self.assertLess(page.find("#pipeline .compute").get_attribute("d").count("M"), 100)
        part = "#pipeline div + div > svg"
        self.assertIn("0", page.texts(f"{part} .on-task"))
        page.drag("#pipeline svg", 0, 6)
        numbers = [int(text) for text in page.texts(f"{part} .on-task")]
        self.assertTrue(numbers and all(180 < number < 300 for number in numbers), numbers)
        page.drag(part, 0, 0)
        self.assertRegex(page.text("#tip"), r"Stage \d+, chunk \d+ \w+ward of microbatch 2\d\d")
        end = page.find("#pipeline svg").size["width"] // 2 - 13
        page.drag("#pipeline svg", end, end)
        self.assertIn("511", page.texts(f"{part} .on-task"))

    def test_schedule_says_when_it_leaves_microbatches_out(self) -> None:
        caption = self.open("endless").text("#pipeline .caption")
        self.assertIn("Drawn for 65,536 of the step's 1,073,741,824 microbatches", caption)

    def test_narrow_window_needs_no_sideways_scrolling(self) -> None:
        page = self.open("training", width=380)
        self.assertFalse(page.find("#details").is_displayed())
        page.click(".row.inside.item")
        self.assertTrue(page.find("#details").is_displayed())
        self.assertLessEqual(page.evaluate("document.documentElement.scrollWidth"), 380)

    def test_theme_follows_the_system_until_it_is_switched(self) -> None:
        page = self.open("two", theme="dark")
        red = "Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0])"
        self.assertLess(page.evaluate(red), 64)
        page.click("#theme")
        self.assertGreater(page.evaluate(red), 192)


if __name__ == "__main__":
    unittest.main()
