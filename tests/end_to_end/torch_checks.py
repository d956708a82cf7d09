"""Compares compiled functions with eager mode, in the tests that use the fixture `asked`."""

import copy

import torch

import kernmill.torch


def compiled(function, **settings):
    return torch.compile(function, backend="kernmill", **settings)


def assert_same(found, expected, tolerance=1e-4):
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance)


def check(function, *arguments, **settings):
    """The results, their strides, and what becomes of the arguments."""
    twins = copy.deepcopy(arguments)
    found, expected = compiled(function, **settings)(*arguments), function(*twins)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4, check_stride=True)
    assert_same(arguments, twins)
    return found


def check_training(model, *inputs, tolerance=1e-4, **settings):
    twin = copy.deepcopy(model)
    for each in (compiled(model, **settings), twin):
        each(*inputs).float().square().mean().backward()
    assert_same([p.grad for p in model.parameters()], [p.grad for p in twin.parameters()], tolerance)
    assert_same(model.state_dict(), twin.state_dict(), tolerance)


def operators_of(workload):
    return [node["op"] for node in workload["nodes"]]


def left_to_pytorch():
    return {name for name, _ in kernmill.torch.report().pytorch}
