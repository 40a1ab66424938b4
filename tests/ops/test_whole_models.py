"""Each library model in docs/models.md, on one route that gets it right."""

import sys
from pathlib import Path

import pytest
from harness import require

sys.path.append(str(Path(__file__).parents[1] / "corpus"))

from whole_models import MODELS, outcome

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", MODELS)
def test_is_right_at_other_sizes(name):
    for library in ("diffusers", "torchvision", "transformers"):
        pytest.importorskip(library, reason="needs the corpus extra")
    route = "script" if "script" in MODELS[name][1] else "trace"
    require(route)
    verdict, cause = outcome(name, route)
    assert verdict == "right", cause
