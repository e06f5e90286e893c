"""A headless Chromium that shows local pages, and notices errors and requests."""

import json
from pathlib import Path
from typing import Any

from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By


class Browser:
    def __init__(self, chromedriver: str) -> None:
        options = webdriver.ChromeOptions()
        options.add_argument("--headless")
        # Containers run tests as root, with little shared memory.
        options.add_argument("--no-sandbox")
        options.add_argument("--disable-dev-shm-usage")
        options.add_argument("--disable-gpu")
        options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND")
        options.ignore_local_proxy_environment_variables()
        options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
        self.driver = webdriver.Chrome(service=Service(chromedriver), options=options)

    def open(self, page: Path, width: int = 1280, height: int = 900, theme: str = "light") -> None:
        self.driver.execute_cdp_cmd(
            "Emulation.setDeviceMetricsOverride",
            {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False},
        )
        self.driver.execute_cdp_cmd(
            "Emulation.setEmulatedMedia",
            {"features": [{"name": "prefers-color-scheme", "value": theme}]},
        )
        self.take_requests()
        self.driver.get(page.as_uri())

    def take_console(self) -> list[str]:
        """What was logged since the last call. A request that the page's policy blocks is too."""
        return [entry["message"] for entry in self.driver.get_log("browser")]

    def take_requests(self) -> list[str]:
        events = [
            json.loads(log["message"])["message"] for log in self.driver.get_log("performance")
        ]
        return [
            event["params"]["request"]["url"]
            for event in events
            if event["method"] == "Network.requestWillBeSent"
        ]

    def evaluate(self, expression: str, *arguments: Any) -> Any:
        return self.driver.execute_script(f"return {expression}", *arguments)

    def find(self, selector: str) -> Any:
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def texts(self, selector: str) -> list[str]:
        """The text of each match, with runs of white space as one space."""
        found = self.evaluate(
            "[...document.querySelectorAll(arguments[0])].map(e => e.innerText ?? e.textContent)",
            selector,
        )
        return [" ".join(text.split()) for text in found]

    def text(self, selector: str) -> str:
        (only,) = self.texts(selector)
        return only

    def count(self, selector: str) -> int:
        return self.evaluate("document.querySelectorAll(arguments[0]).length", selector)

    def click(self, selector: str) -> None:
        element = self.find(selector)
        self.evaluate("arguments[0].scrollIntoView({block: 'center'})", element)
        element.click()

    def press(self, *keys: str) -> None:
        webdriver.ActionChains(self.driver).send_keys(*keys).perform()

    def drag(self, selector: str, start: int, end: int) -> None:
        """The places are in pixels to the right of the element's middle."""
        element = self.find(selector)
        self.evaluate("arguments[0].scrollIntoView({block: 'center'})", element)
        actions = webdriver.ActionChains(self.driver, duration=0)
        actions.move_to_element_with_offset(element, start, 0).click_and_hold()
        actions.move_to_element_with_offset(element, end, 0).release().perform()
