"""All that `symbolics` may import from this package."""

from ._core import aten, calls, composites, guards
from ._core.builder import LOWEST_OPSET, Builder
from ._core.errors import (
    ExportWarning,
    UnsupportedError,
    add_note,
    explain,
    first_line,
    seeding_refusal,
    state_refusal,
    summarize,
)
from ._core.export import NORMAL, RANDOM_NODES, UNIFORM, Export, Host, Site
from ._core.file_builder import FileBuilder
from ._core.guards import announce as announce_guards
from ._core.lineage import DATA, Lineage, describe_tensor
from ._core.locations import describe, frames_in, is_ours, is_the_users
from ._core.patching import Hook, Patches
from ._core.questions import (
    Assumption,
    Axis,
    Capture,
    Captured,
    Condition,
    OnData,
    OnSizes,
    PathFile,
    Paths,
    Run,
    Sizes,
    StandIn,
    Subject,
)
from ._core.registry import TORCHSCRIPT, Harmless, Operator, operators, sampler, sampler_names
from ._core.runtimes import Runtime
from ._core.settings import NOISE_MODES, TARGETS, Settings
from ._core.truths import TRUTHS, as_a_number
from ._core.value import ONNX_TYPES, TORCH_TYPES, Facts, Ints, Literal, Shape, Value
from ._core.writes import written_tensors
from ._dynamo.hooks import DynamoHooks
from ._ops.sampling import streams
