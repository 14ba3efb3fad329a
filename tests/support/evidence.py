"""The evidence that each case in tests/gpu/cases gave on a real card."""

from functools import cache

from gpumem_widget.formats.codec import decode
from gpumem_widget.model.report import Failure
from tests.support.replay import DATA, load

CASES = sorted(path.name.removesuffix(".json.gz") for path in (DATA / "evidence").glob("*.gz"))


@cache
def evidence(name):
    return decode(Failure, load(name, "evidence"))
