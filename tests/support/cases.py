"""The notebooks in tests/gpu/cases, and what each one's report must say."""

import re
from dataclasses import dataclass
from pathlib import Path

from gpumem_widget.model.ledger import PARTS

FOLDER = Path(__file__).parent.parent / "gpu" / "cases"


@dataclass(frozen=True)
class Case:
    headers: dict
    cells: list


def read_case(name):
    head, *rest = re.split(r"^# %% ?(\w*)\n", (FOLDER / f"{name}.py").read_text(), flags=re.M)
    return Case(dict(re.findall(r"^# (\w+): (.*)$", head, re.M)), list(zip(rest[::2], rest[1::2])))


def check_report(case, report):
    ledger, holders, headers = report["ledger"], report["holders"], case.headers
    assert report["cause"] == headers["cause"], report["summary"]
    assert sum(ledger[part] or 0 for part in PARTS) == ledger["total"]
    assert sum(holder["bytes"] for holder in holders) == ledger["allocated"]
    nameless = sum(h["roles"].get("other", 0) for h in holders if h["kind"] == "no Python owner")
    assert nameless <= max(0.05 * ledger["allocated"], 4096)
    if headers["names"] != "-":
        names = [holder["name"] for holder in holders[:3]]
        assert any(headers["names"] in text for text in (*names, report["summary"]))
    if "remedy" in headers:
        said = " ".join([report["summary"], *(r["text"] for r in report["remedies"][:2])])
        assert any(choice in said for choice in headers["remedy"].split("|")), said
