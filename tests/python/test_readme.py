import re
from pathlib import Path

README = Path(__file__).parents[2] / "README.md"


def test_the_example_trains(capsys):
    (code,) = re.findall(r"```python\n(.*?)```", README.read_text(), re.DOTALL)
    names = {}
    exec(code, names)
    losses = [float(line) for line in capsys.readouterr().out.splitlines()[-10:]]
    assert names["loss"](names["model"], names["x"], names["y"]) < losses[-1] < losses[0]
