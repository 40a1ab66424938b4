import logging

import harness
import onnxruntime
import pytest
import quick_exports
import torch

import symbolics


def pytest_addoption(parser):
    parser.addoption("--target", default="portable", help="the symbolics target that the lowering tests export for")
    parser.addoption("--device", help="a device, such as cuda, to which models are moved while they are exported")
    parser.addoption("--programs", type=int, default=40, help="how many programs the differential test generates")
    parser.addoption("--programs-seed", type=int, default=0, help="which programs those are")


def pytest_configure(config):
    harness.TARGET = config.getoption("--target")
    torch.set_num_threads(1)
    quick_exports.enable()
    for name in ("torch.onnx", "torch.export", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.CRITICAL)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        for mark in item.iter_markers("slow_with"):
            if all(_is_among(item.callspec.params[name], wanted) for name, wanted in mark.kwargs.items()):
                item.add_marker(pytest.mark.slow)


def _is_among(given, wanted):
    """A set stands for each of its members."""
    if isinstance(wanted, set):
        return given in wanted
    return given == wanted


@pytest.fixture(autouse=True)
def seeded_and_uninstalled():
    torch.manual_seed(0)
    onnxruntime.set_seed(20240607)
    yield
    symbolics.uninstall()


@pytest.fixture(autouse=True)
def device_for_exports(request):
    stays = request.node.get_closest_marker("on_the_cpu")
    harness.DEVICE = None if stays else request.config.getoption("--device")


@pytest.fixture(params=harness.ROUTES)
def route(request):
    harness.require(request.param)
    return request.param


@pytest.fixture(params=["trace", "script"])
def torchscript_route(request):
    harness.require(request.param)
    return request.param


@pytest.fixture(params=["trace", "dynamo"])
def exporter_route(request):
    """One route for each exporter."""
    harness.require(request.param)
    return request.param
