"""`lipnode.train` where people call it: in a notebook, and in a script with no main guard."""

import json
import re
import subprocess
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient

from lipnode.node.config import yaml_files
from testbed.lab import TINY

NOTEBOOK = Path(__file__).parents[2] / "examples/rare_class.ipynb"
QUICK = TINY | {"grid": "1x1", "generations": 1, "samples_per_generation": 200}
SCRIPT = """
import _thread, json, pathlib, sys, threading, time
import torch
import lipnode

x = torch.randn(300, 2, generator=torch.Generator().manual_seed(0))
data = torch.utils.data.TensorDataset(x, (x[:, 0] > 1).long())
settings = json.loads(sys.argv[1])
log = pathlib.Path("out/log.jsonl")

def interrupt():
    while not log.exists():
        time.sleep(0.05)
    _thread.interrupt_main()

threading.Thread(target=interrupt, daemon=True).start()
try:
    lipnode.train("images", data, settings=settings | {"generations": 10**6}, out="out", workers=1)
except KeyboardInterrupt:
    before = log.read_text()
last = max(json.loads(line)["generation"] for line in before.splitlines())
mixture = lipnode.train("out", settings={"generations": last + 1}, workers=1)
assert log.read_text().startswith(before)
found = lipnode.evaluate(mixture, x, x[:, 0].gt(1).long(), n=100)
assert found.scorer == mixture.manifest.score.scorer
print(json.dumps(mixture.class_shares()))
"""


def test_the_example_notebook_goes_from_a_folder_to_labelled_samples(lab):
    node = lab.loner()
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    (parameters,) = (cell for cell in notebook.cells if cell.metadata.get("tags"))
    parameters.source += f"\nsettings = {QUICK | {'scorer': 'classifier'}}"
    environment = node.environment | {"LIPNODE_WORKERS": "1", "LIPNODE_DEVICE": "cpu"}
    NotebookClient(notebook, timeout=250).execute(cwd=str(node.home), env=environment)

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    said = "".join(output.get("text", "") for output in outputs)
    assert re.search(r"100% \|.*done", said)
    # Training and evaluating on one folder use one scorer.
    assert yaml_files.read_settings(node.home / "shapes-run/run.yaml")["scorer"] in re.findall(
        r"^FID \S+ on (\S+)$", said, re.MULTILINE
    )
    assert "cross: 5% of the data" in said
    assert sum("image/png" in output.get("data", ()) for output in outputs) == 2
    assert outputs[-1].data["text/plain"] == "{'cross': 100, 'disc': 100, 'square': 100}"
    assert len(list(node.home.glob("shapes-balanced/cross/*.png"))) == 100


def test_a_script_trains_on_a_dataset_and_resumes_after_an_interrupt(lab):
    node = lab.loner()
    (node.home / "script.py").write_text(SCRIPT)
    settings = QUICK | {"samples_per_generation": 10_000, "network.kind": "perceptron"}
    done = subprocess.run(
        [sys.executable, "script.py", json.dumps(settings)],
        env=node.environment | {"LIPNODE_DEVICE": "cpu"},
        cwd=node.home,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert ("starting images" in done.stderr, "resuming images" in done.stderr) == (True, True)
    assert 0.1 < json.loads(done.stdout)["1"] < 0.25
