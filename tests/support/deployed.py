"""Loading a file in OpenVINO or TensorRT. Each helper skips the test where its runtime is not installed."""

import numpy as np
import pytest
import torch


def openvino_runner(proto):
    core = pytest.importorskip("openvino", reason="needs the openvino extra").Core()
    model = core.compile_model(core.read_model(proto.SerializeToString()), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    request, used = model.create_infer_request(), {name for each in model.inputs for name in each.names}

    def run(*args, **more):
        feed = {f"in{i}": x.numpy() for i, x in enumerate(args)} | more
        return [np.array(each) for each in request.infer({name: feed[name] for name in used & set(feed)}).to_tuple()]

    return run


def _tensorrt():
    return pytest.importorskip("tensorrt_rtx", reason="needs the tensorrt extra")


def build_engine(proto, inputs):
    """For the GPU at hand, or else for a named one. Dynamic axes range over `inputs`."""
    trt = _tensorrt()
    logger = trt.Logger(trt.Logger.ERROR)
    builder = trt.Builder(logger)
    network, config, profile = (
        builder.create_network(0),
        builder.create_builder_config(),
        builder.create_optimization_profile(),
    )
    parser = trt.OnnxParser(network, logger)
    assert parser.parse(proto.SerializeToString()), parser.get_error(0)
    if not torch.cuda.is_available():
        config.num_compute_capabilities = 1
        config.set_compute_capability(trt.ComputeCapability.SM89, 0)
    for position, same in enumerate(zip(*inputs)):
        shapes = np.array([each.shape for each in same])
        if np.ptp(shapes, axis=0).any():
            profile.set_shape(f"in{position}", shapes.min(0).tolist(), shapes[0].tolist(), shapes.max(0).tolist())
    config.add_optimization_profile(profile)
    engine = builder.build_serialized_network(network, config)
    assert engine is not None
    return engine


def engine_runner(proto, inputs):
    trt = _tensorrt()
    runtime = trt.Runtime(trt.Logger(trt.Logger.ERROR))
    engine = runtime.deserialize_cuda_engine(build_engine(proto, inputs))
    context = engine.create_execution_context()

    def run(*args):
        fed = {f"in{i}": x.cuda().contiguous() for i, x in enumerate(args)}
        for name, x in fed.items():
            context.set_input_shape(name, tuple(x.shape))
        made = {}
        for name in (each.name for each in proto.graph.output):
            blank = np.empty(tuple(context.get_tensor_shape(name)), trt.nptype(engine.get_tensor_dtype(name)))
            made[name] = torch.from_numpy(blank).cuda()
        for name, x in (fed | made).items():
            context.set_tensor_address(name, x.data_ptr())
        assert context.execute_async_v3(torch.cuda.current_stream().cuda_stream)
        return [each.cpu().numpy() for each in made.values()]

    return run
