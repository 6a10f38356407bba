"""Adds up the tests in a folder of Meson's and pytest's logs."""

import json
import re
import sys
from pathlib import Path
from xml.etree import ElementTree

logs = Path(sys.argv[1])
outcomes = []
for log in logs.glob("testlog*.json"):
    for suite in map(json.loads, log.read_text().splitlines()):
        counts = re.search(r"Checks: (\d+), Failures: (\d+), Errors: (\d+)", suite.get("stdout", ""))
        checks, failures, errors = map(int, counts.groups()) if counts else (1, 0, 0)
        bad = max(failures + errors, suite["result"] not in ("OK", "SKIP"))
        outcomes += ["failed"] * bad + ["skipped" if suite["result"] == "SKIP" else "passed"] * (checks - bad)
for log in logs.glob("pytest*.xml"):
    for case in ElementTree.parse(log).iter("testcase"):
        tags = {child.tag for child in case}
        outcomes.append("failed" if tags & {"failure", "error"} else "skipped" if "skipped" in tags else "passed")
skipped = f", {outcomes.count('skipped')} skipped" if "skipped" in outcomes else ""
print(f"{outcomes.count('passed')} passed, {outcomes.count('failed')} failed{skipped}")
