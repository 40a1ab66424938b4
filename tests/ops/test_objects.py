"""Objects as arguments and results, keywords, and the numbers in a cache."""

import collections
import copy
import dataclasses
import io
import types

import onnx
import onnxruntime
import pytest
import scipy.stats
import torch
from distribution_checks import assert_sound
from harness import (
    TORCH,
    assert_close,
    assert_standard,
    check,
    export,
    model_of,
    needs_a_recent_torch,
    no_export_warning,
    op_counts,
    require,
    runner,
)
from torch.utils import _pytree as pytree

import symbolics

pytestmark = pytest.mark.skipif(TORCH < (2, 0), reason="a hook cannot pass keywords")


def tensors_in(item):
    if isinstance(item, torch.Tensor):
        return [item]
    if hasattr(item, "__slots__") and not isinstance(item, tuple):
        item = [getattr(item, name) for name in item.__slots__]
    parts = item if isinstance(item, (list, tuple, dict)) else getattr(item, "__dict__", ())
    return [each for part in (parts.values() if isinstance(parts, dict) else parts) for each in tensors_in(part)]


def exported(model, args, route, kwargs=None, axes=(0,), **options):
    """`axes` are dynamic in each tensor that has them."""
    kwargs = kwargs or {}
    with symbolics.installed(), no_export_warning():
        proto = export_once(model, args, route, kwargs, axes, options)
    assert_standard(proto)
    return proto


def export_once(model, args, route, kwargs, axes, options):
    if route == "dynamo":
        shapes = torch.export.ShapesCollection()
        for tensor in tensors_in([args, kwargs]):
            shapes[tensor] = {axis: torch.export.Dim.AUTO for axis in axes if axis < tensor.dim()}
        if "dynamic_shapes" not in options:
            options["dynamic_shapes"] = shapes.dynamic_shapes(model, args, kwargs)
        return torch.onnx.export(model, args, kwargs=kwargs, dynamo=True, verbose=False, **options).model_proto
    options = {**options, **({"dynamo": False} if TORCH >= (2, 5) else {})}

    def trace(**more):
        file = io.BytesIO()
        torch.onnx.export(model, (*args, kwargs), file, **options, **more)
        return onnx.load_from_string(file.getvalue())

    inputs = trace().graph.input  # a static file tells the names
    ranks = {each.name: len(each.type.tensor_type.shape.dim) for each in inputs}
    options["input_names"] = options.get("input_names") or [name for name, rank in ranks.items() if rank][:1]
    return trace(dynamic_axes={name: {a: f"{name}_{a}" for a in axes if a < rank} for name, rank in ranks.items()})


def names(values):
    return [each.name for each in values]


def run(proto, *inputs):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    feed = {each.name: torch.as_tensor(value).numpy() for each, value in zip(session.get_inputs(), inputs)}
    return session.run(None, feed)


def assert_right(proto, model, *args, **kwargs):
    assert_close(run(proto, *tensors_in([args, kwargs])), tensors_in(model(*args, **kwargs)))


@dataclasses.dataclass(frozen=True)
class Frozen:
    a: torch.Tensor
    b: torch.Tensor
    scale: float = 3.0


class Slotted:
    __slots__ = ("a", "b", "scale")

    def __init__(self, a, b):
        self.a, self.b, self.scale = a, b, 3.0


class Plain:
    def __init__(self, a, b):
        self.a, self.b, self.scale, self.dtype = a, b, 3.0, torch.float32


class AttributeDict(dict):
    def __init__(self, a, b):
        super().__init__(a=a, b=b, scale=3.0)
        self.__dict__ = self


def namespace(a, b):
    return types.SimpleNamespace(a=a, b=b, scale=3.0)


def pair(kind, batch):
    return kind(torch.randn(batch, 4), torch.randn(batch, 4))


@pytest.mark.parametrize("kind", [Frozen, Slotted, Plain, namespace])
def test_an_object_goes_in_and_another_comes_out(kind, exporter_route):
    model = model_of("Result(x + given.a * given.scale, [given.b - 1], None, x.size(0))", "x, given")
    model.forward.__globals__["Result"] = dataclasses.make_dataclass("Result", ["sum", "rest", "loss", "count"])
    proto = exported(model, (torch.randn(2, 4), pair(kind, 2)), exporter_route)
    assert names(proto.graph.input) == ["x", "given.a", "given.b"]
    assert names(proto.graph.output) == ["sum", "rest.0"]
    assert_right(proto, model, torch.randn(5, 4), pair(kind, 5))


def test_a_dict_whose_entries_are_its_attributes(exporter_route):
    model = model_of("given.a * 2 + given['b']", "given")
    proto = exported(model, (pair(AttributeDict, 2),), exporter_route)
    other = pair(AttributeDict, 5)
    assert_close(run(proto, other.a, other.b), [model(other)])


def test_a_named_tuple_keeps_its_fields(exporter_route):
    kind = collections.namedtuple("Pair", "a b")
    model = model_of("given.a * 2 + given.b", "given")
    assert_right(exported(model, (pair(kind, 2),), exporter_route), model, pair(kind, 5))


def test_one_tensor_in_two_places_makes_two_inputs(exporter_route):
    model, zeros = model_of("given.a * 2 + given.b", "given"), torch.zeros(2, 4)
    assert_right(exported(model, (Plain(zeros, zeros),), exporter_route), model, pair(Plain, 5))


def test_only_the_result_is_an_object(exporter_route):
    model = model_of("(x + 1, self.kind(x * 2, x * 3))", kind=Plain)
    proto = exported(model, (torch.randn(2, 4),), exporter_route, output_names=["mine"])
    assert names(proto.graph.output) == ["mine", "output.1.a", "output.1.b"]
    assert_right(proto, model, torch.randn(5, 4))


def test_python_numbers_among_the_results_are_outputs(exporter_route):
    model = model_of("{'logits': x + 1, 'loss': 0, 'rate': 0.5, 'cache': None, 'count': len(x)}")
    proto = export(model, [(torch.zeros(2, 3),), (torch.zeros(4, 3),)], exporter_route)
    assert [each.name for each in proto.graph.output] == ["logits", "loss", "rate", "count"]
    assert [each.item() for each in runner(proto)(torch.zeros(4, 3))[1:]] == [0, 0.5, 4]


@pytest.mark.parametrize(
    "results",
    ["[x, x + 1], [None, None]", "x + 1, []", "{'a': x + 1, 'b': [[], None]}", "(x if x.sum() > 0 else -x), [None]"],
)
def test_a_list_without_tensors_among_the_results_gives_no_output(results, exporter_route):
    check(results, [(torch.ones(2, 3),), (-torch.ones(4, 3),)], exporter_route)


def test_a_changed_argument_comes_out_and_the_callers_stays(exporter_route):
    model = model_of("state.a = state.a + x\nstate.b.mul_(2)\nreturn x - state.a", "x, state")
    state = pair(Plain, 2)
    a, b = state.a, state.b.clone()
    proto = exported(model, (torch.randn(2, 4), state), exporter_route)
    assert state.a is a and torch.equal(state.b, b)
    assert names(proto.graph.output) == ["output", "output.state.a", "output.state.b"]
    x, state = torch.randn(5, 4), pair(Plain, 5)
    got = run(proto, x, state.a, state.b)
    assert_close(got, [model(x, state), state.a, state.b])


@needs_a_recent_torch
def test_a_write_to_an_argument_shows_in_inference_mode(exporter_route):
    model, state = model_of("state.a.add_(1)\nreturn state.a * state.b", "state"), pair(Plain, 2)
    with torch.inference_mode():
        proto = exported(model, (state,), exporter_route)
    assert names(proto.graph.output) == ["output", "output.state.a", "output.state.b"]


def test_a_new_state_comes_out_in_the_order_of_the_old(exporter_route):
    source = "self.kind(b=state.b + 1, a=state.a * 2, scale=3.0)"
    model = model_of(source, "state", kind=types.SimpleNamespace)
    proto = exported(model, (pair(namespace, 2),), exporter_route)
    assert names(proto.graph.output) == ["output.state.a", "output.state.b"]
    state = pair(namespace, 5)
    assert_close(run(proto, state.a, state.b), [state.a * 2, state.b + 1])


class Window:
    def __init__(self, length):
        self.keys, self.seen = torch.randn(length, 4)[-6:], length


SLIDING = """
    positions = torch.arange(x.size(0)) + cache.seen
    cache.seen += x.size(0)
    whole = torch.cat([cache.keys, x * positions[:, None]])
    cache.keys = whole[-6:]
    return whole.sum(0), cache
"""


def steps(proto, model, cache, count, *numbers):
    state = [cache.keys, *numbers]
    for _ in range(count):
        x = torch.randn(1, 4)
        total, *state = run(proto, x, *state)
        assert_close([total], [model(x, cache)[0]])


def test_a_counter_that_is_a_size_is_read_from_it_and_guarded(exporter_route):
    model = model_of(SLIDING, "x, cache")
    proto = exported(model, (torch.randn(2, 4), Window(3)), exporter_route)
    assert names(proto.graph.input) == ["x", "cache.keys"]
    assert names(proto.graph.output) == ["output.0", "output.cache.keys"]
    steps(proto, model, Window(2), 4)
    with pytest.raises(Exception, match=r"cache\.seen no longer equals"):
        steps(proto, model, Window(9), 1)


LAYERED = """
    for layer in range(len(cache.pasts)):
        past = torch.cat([cache.pasts[layer], x])
        if past.size(0) > 8:
            x = x + past[:4].sum(0)
            {on_a_long_past}
        {on_any_past}
        cache.pasts[layer] = past
        x = (x + past.mean(0)).sin()
    return x, cache
"""


def layered_cache(*lengths):
    return types.SimpleNamespace(pasts=[torch.randn(length, 4) for length in lengths])


def layered_step(layers, on_a_long_past="", on_any_past=""):
    require("dynamo")
    model = model_of(LAYERED.format(on_a_long_past=on_a_long_past, on_any_past=on_any_past), "x, cache")
    return model, exported(model, (torch.randn(2, 4), layered_cache(*[3] * layers)), "dynamo")


def decode(proto, model, cache, count):
    state = list(cache.pasts)
    for x in torch.randn(count, 1, 4):
        y, *state = run(proto, x, *state)
        assert_close([y], [model(x, cache)[0]])


@needs_a_recent_torch
def test_layers_whose_pasts_grow_alike_share_one_branch():
    model, proto = layered_step(7)
    assert op_counts(proto)["If"] == 1
    decode(proto, model, layered_cache(*[2] * 7), 10)
    decode(proto, model, layered_cache(*range(9, 16)), 1)
    with pytest.raises(Exception, match="symbolics guard"):
        decode(proto, model, layered_cache(2, *[20] * 6), 1)


@pytest.mark.parametrize(
    "change",
    [
        {"on_any_past": "past = torch.cat([past, x]) if layer else past"},
        {"on_a_long_past": "past = past if layer else past[4:]"},
    ],
    ids=["for the example", "on another path"],
)
@needs_a_recent_torch
def test_layers_whose_pasts_part_keep_their_own_branches(change):
    model, proto = layered_step(2, **change)
    decode(proto, model, layered_cache(2, 2), 12)


@needs_a_recent_torch
def test_one_comparison_of_two_pasts_keeps_its_sides():
    require("dynamo")
    source = """
    cache.pasts = [torch.cat([past, x]) for past in cache.pasts]
    first, second = cache.pasts
    return (first.sum(0) if len(first) > len(second) else second.mean(0)), cache
    """
    model = model_of(source, "x, cache")
    proto = exported(model, (torch.randn(2, 4), layered_cache(3, 3)), "dynamo")
    decode(proto, model, layered_cache(7, 2), 1)


@needs_a_recent_torch
def test_any_other_counter_is_an_input(exporter_route):
    model = model_of(SLIDING, "x, cache")
    proto = exported(model, (torch.randn(2, 4), Window(8)), exporter_route, input_names=["tokens", "past"])
    assert names(proto.graph.input) == ["tokens", "past", "cache.seen"]
    assert names(proto.graph.output)[-1] == "output.cache.seen"
    steps(proto, model, Window(2), 10, 2)


@needs_a_recent_torch
def test_a_float_and_a_flag_that_change_are_inputs(exporter_route):
    source = "y = x * state.rate if state.is_odd else -x\nstate.rate *= 0.5\nstate.is_odd = not state.is_odd\nreturn y"
    model, state = model_of(source, "x, state"), types.SimpleNamespace(rate=2.0, is_odd=True)
    proto = exported(model, (torch.randn(2, 4), state), exporter_route)
    numbers = [torch.tensor(2.0, dtype=torch.float64), True]
    for x in torch.randn(3, 5, 4):
        y, *numbers = run(proto, x, *numbers)
        assert_close([y], [model(x, state)])


@pytest.mark.parametrize(("name", "change"), [("mode", "= 'late'"), ("counts", "+= 1"), ("seen", "|= {1}")])
def test_a_change_that_no_input_can_hold_is_refused(name, change, exporter_route):
    model = model_of(f"state.{name} {change}\nreturn x + state.a", "x, state")
    state = types.SimpleNamespace(a=torch.ones(2), mode="early", counts=torch.zeros(1).numpy(), seen=set())
    with pytest.raises(symbolics.UnsupportedError, match=f"state.{name}"):
        exported(model, (torch.ones(2), state), exporter_route)
    assert (state.mode, state.counts[0], state.seen) == ("early", 0, set())


@pytest.mark.parametrize(
    "described",
    [
        [{0: "batch"}, {0: "batch"}, {1: "width"}],
        [[{0: "batch"}, {0: "batch"}], {1: "width"}],
        {"a": {"a": {0: "batch"}, "b": {0: "batch"}}, "b": {1: "width"}},
    ],
)
@needs_a_recent_torch
def test_dynamic_shapes_describe_an_object_and_name_its_axes(described):
    require("dynamo")
    model = model_of("(given.a.a + given.a.b, given.b * 2) if flag else None", "flag, given")
    given = Plain(pair(Plain, 2), torch.randn(3, 5))
    proto = exported(
        model, (), "dynamo", {"given": given, "flag": True}, dynamic_shapes={"flag": None, "given": described}
    )
    shapes = [[dim.dim_param or dim.dim_value for dim in each.type.tensor_type.shape.dim] for each in proto.graph.input]
    assert shapes == [["batch", 4], ["batch", 4], [3, "width"]]
    assert_right(proto, model, True, Plain(pair(Plain, 6), torch.randn(3, 2)))


def test_dynamic_shapes_that_do_not_fit_list_the_tensors():
    require("dynamo")
    with pytest.raises(ValueError, match=r"2 tensors \(a, b\)"):
        exported(model_of("given.a", "given"), (pair(Plain, 2),), "dynamo", dynamic_shapes={"given": [None] * 3})


@pytest.mark.skipif(TORCH < (2, 8), reason="no AdditionalInputs")
def test_additional_inputs_and_a_call_of_the_program():
    model, more = model_of("given.a + given.b", "given"), torch.export.AdditionalInputs()
    more.add((pair(Plain, 3),))
    other = pair(Plain, 5)
    with symbolics.installed():
        example = (pair(Plain, 2),)
        program = torch.onnx.export(model, example, dynamic_shapes=more.dynamic_shapes(model, example), dynamo=True)
        torch.testing.assert_close(program(other)[0], model(other))


@pytest.mark.skipif(TORCH < (2, 6), reason="no register_dataclass")
def test_the_users_registration_stays_and_we_leave_none(exporter_route):
    mine = dataclasses.make_dataclass("Mine", ["a", "b"])
    pytree.register_pytree_node(
        mine,
        lambda it: ([it.b, it.a], None),
        lambda parts, _: mine(*parts[::-1]),
        flatten_with_keys_fn=lambda it: ([(pytree.GetAttrKey(name), getattr(it, name)) for name in "ba"], None),
    )
    before, model = dict(pytree.SUPPORTED_NODES), model_of("given.a * 2 + given.b + other.a + other.b", "given, other")
    proto = exported(model, (pair(mine, 2), pair(Plain, 2)), exporter_route)
    given, other = pair(mine, 5), pair(Plain, 5)
    assert_close(run(proto, given.b, given.a, other.a, other.b), [model(given, other)])
    assert before[mine] is pytree.SUPPORTED_NODES[mine] and Plain not in pytree.SUPPORTED_NODES
    assert not model._forward_hooks and not model._forward_pre_hooks


def test_the_models_own_hooks_see_the_objects(exporter_route):
    model = model_of("self.kind(given.a, given.b + 1)", "given", kind=Frozen)
    model.register_forward_pre_hook(lambda _, args: (Plain(args[0].a * 2, args[0].b),))
    model.register_forward_hook(lambda _, args, result: Frozen(result.b, result.a))
    assert_right(exported(model, (pair(Plain, 2),), exporter_route), model, pair(Plain, 5))


def test_a_generator_as_an_argument(exporter_route):
    model = model_of("torch.randn(x.shape, generator=generator) + x", "x, generator")
    proto = exported(model, (torch.zeros(2, 4),), exporter_route, {"generator": torch.Generator().manual_seed(1)})
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    feed = {session.get_inputs()[0].name: torch.zeros(25000, 4).numpy()}
    first, second = (session.run(None, feed)[0] for _ in range(2))
    assert_sound(first, second, scipy.stats.norm())


@pytest.mark.parametrize(
    ("source", "arguments", "keywords"),
    [
        ("x + more['y']", "x, **more", {"y": (2, 4)}),
        ("x + more.get('y', 0)", "x, **more", {"y": (2, 4)}),
        ("x - y", "x, *, y", {"y": (2, 4)}),
        ("F.interpolate(x[None], scale_factor=scale, mode=mode)", "x, scale=2.0, mode='nearest'", {}),
        ("x[:, -keep:] if isinstance(keep, int) else x[:, keep]", "x, keep=2", {}),
        ("x * 2 if twice is True else x", "x, twice=True", {}),
        ("x.to(dtype)", "x, dtype=torch.float64", {}),
    ],
)
def test_a_trace_calls_the_model_as_the_user_does(source, arguments, keywords):
    model = model_of(source, arguments)
    proto = exported(model, (torch.randn(2, 4),), "trace", {name: torch.randn(each) for name, each in keywords.items()})
    assert_right(proto, model, torch.randn(5, 4), **{name: torch.randn(5, 4) for name in keywords})


@pytest.mark.skipif(TORCH < (2, 1), reason="this tracer passes no defaults")
def test_a_default_that_pytorch_makes_an_input_stays_one():
    proto = exported(model_of("x * scale", "x, scale=2.0"), (torch.randn(2, 4),), "trace")
    assert len(proto.graph.input) == 2


def test_a_number_that_the_caller_passes_stays_an_input_beside_a_default():
    model = model_of("F.max_pool1d(x, 2, ceil_mode=up) * n", "x, n, up=True")
    proto, x = exported(model, (torch.randn(2, 5), 3), "trace"), torch.randn(4, 5)
    assert_close(run(proto, x, 7), [model(x, 7)])


@pytest.mark.parametrize("seen", [3, 8])
def test_verify_takes_the_same_call(seen, exporter_route):
    model, example = model_of(SLIDING, "x, cache"), (torch.randn(2, 4), Window(seen))
    proto = exported(model, copy.deepcopy(example), exporter_route)
    assert symbolics.verify(model, proto, example).ok
    wrong = model_of(SLIDING.replace("[-6:]", "[-6:] + 1"), "x, cache")
    assert not symbolics.verify(wrong, proto, example).ok
