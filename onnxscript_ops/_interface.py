"""All that `symbolics` may import from this package."""

from ._complex.mode import RealParts
from ._core import aten, autocast, calls, chunks, guards, running_statistics, type_tests, whole_numbers
from ._core.builder import LOWEST_OPSET, Builder
from ._core.copies import follow_shallow_copies
from ._core.errors import (
    ExportWarning,
    UnsupportedError,
    add_note,
    first_line,
    seeding_refusal,
    state_refusal,
    summarize,
)
from ._core.export import NORMAL, RANDOM_NODES, UNIFORM, Doubt, Export, Exported, Host, Mark, Site, around_an_export
from ._core.failing_calls import MAY_FAIL, raise_if_it_fails
from ._core.failures import TORCHSCRIPT_EXPORTER, explain, explain_a_node
from ._core.file_builder import FileBuilder
from ._core.flags import Flags
from ._core.generators import RandomState, default_generators, keeping_the_random_state, without_generator
from ._core.guards import announce as announce_guards
from ._core.interpreter import sparing_older_objects
from ._core.lineage import DATA, Lineage, describe_tensor
from ._core.loans import Loans, is_borrowed
from ._core.locations import (
    describe,
    frames_in,
    is_ours,
    is_the_models,
    is_the_users,
    is_the_users_function,
    takes_numbers_for_the_user,
    users_line,
)
from ._core.patching import Hook, Patches, SharedPatches
from ._core.questions import (
    FUNCTIONS_OF_FLOATS,
    HASH_OF_ANY_SIZE,
    Assumption,
    Axis,
    Capture,
    Captured,
    Condition,
    Groups,
    KeyForm,
    LinkedNumber,
    OnData,
    OnSizes,
    PathFile,
    Paths,
    RolledLoops,
    Run,
    Sizes,
    StandIn,
    Subject,
)
from ._core.registry import TORCHSCRIPT, Harmless, Operator, operators, sampler, sampler_names
from ._core.rolling import CannotRoll, Rolling
from ._core.runtimes import Runtime
from ._core.settings import NOISE_MODES, TARGETS, Settings
from ._core.shapes import LinkedShape, WholeShape
from ._core.truths import GIVE_ELEMENTS, TRUTHS, as_a_number
from ._core.value import ONNX_TYPES, TORCH_TYPES, Facts, Int, Ints, Literal, Shape, Value
from ._core.wrappers import as_given_or_unwrapped, without_compiling
from ._core.writes import RESIZES, resized_copy, written_tensors
from ._dynamo.hooks import DynamoHooks
from ._formulas import aliases, decompositions, interception
from ._formulas.checks import checking_formulas, failure_in_a_formula
from ._formulas.device_checks import sparing_the_gpu
from ._formulas.eager import where_operators_fail, where_operators_fail_or_draw
from ._formulas.formula import Call, Formula, Target, name_of
from ._formulas.library import packed, resize, sized_calls
from ._formulas.private_torch import Overload, overloads_named, shares_memory
from ._formulas.registry import are_available as formulas_are_available
from ._formulas.registry import our_formulas, register, unregister, users_formulas
from ._formulas.template import lines_to_fill_in
from ._loops import cut_loops, indices, iterables, labels, obstacles
from ._loops.cuts import CUTTERS, Cut
from ._loops.labels import Label
from ._loops.lists import Change, GrowingList, Pieces, Place
from ._loops.number_lists import GrowingNumbers
from ._loops.progress import Progress
from ._loops.roller import Roller
from ._loops.variables import SEEN_IN_THE_GRAPH, leaves_with_closures, variables_of
from ._objects import structure
from ._objects.holdings import CONTAINERS, PLAIN, Holding, held, leaves
from ._objects.packed_call import PackedCall, holds_numbers, is_an_output, runs_eagerly
from ._objects.step import Step
from ._ops.arithmetic import is_beyond_half
from ._ops.sampling import samplers, streams
from ._sparse.entries import Entries
from ._sparse.fallback import SparseFallback
