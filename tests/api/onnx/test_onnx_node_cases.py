"""ONNX's own node tests, by its own comparison. `make test-onnx` runs all of those on plain tensors."""

import importlib
import os
import warnings

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case import node as generators
from onnx.backend.test.runner import Runner

import shoal.onnx
from shoal import UnsupportedError

# Generators that are quick to import, as all of them together take half a minute.
SAMPLE = """
    argmax bitshift castlike col2im compress conv convinteger convtranspose cumsum depthtospace dequantizelinear div
    dynamicquantizelinear einsum gatherelements gathernd gemm gridsample groupnormalization gru hardmax
    layernormalization logsoftmax lrn lstm matmulinteger maxunpool mod nonmaxsuppression onehot pad pow qlinearconv
    qlinearmatmul quantizelinear reduce_log_sum_exp reducemax reversesequence roialign rotaryembedding scan
    scatterelements scatternd slice split stft topk trilu unique
""".split()  # noqa: SIM905


def plain_cases(modules=None):
    with warnings.catch_warnings(action="ignore"):
        if modules is None:
            cases = generators.collect_testcases()
        else:
            first = len(generators._NodeTestCases)
            for name in modules:
                importlib.import_module(f"{generators.__name__}.{name}")
            cases = generators._NodeTestCases[first:]
    ports = ((case, (*case.model.graph.input, *case.model.graph.output)) for case in cases)
    return [case for case, values in ports if all(value.type.HasField("tensor_type") for value in values)]


def run_case(case):
    prepared = shoal.onnx.backend.prepare(case.model)
    for data in case.data_sets:
        inputs, expected = ([numpy_helper.to_array(x) if isinstance(x, TensorProto) else x for x in xs] for xs in data)
        if case.name.startswith("test_dft_inverse"):
            # Its zeros are stored as one FFT's rounding errors, which exceed its own tolerance.
            exact = np.fft.ifft(inputs[0].astype(np.float64).view(np.complex128), axis=1)
            expected = [exact.view(np.float64).astype(np.float32)]
        Runner.assert_similar_outputs(expected, prepared.run(inputs), case.rtol, case.atol)


@pytest.mark.skipif(bool(os.environ.get("SHOAL_TEST_THOROUGH")), reason="all the cases run")
@pytest.mark.parametrize("module", SAMPLE)
def test_a_sample_passes(module, sim_device):
    cases = plain_cases([module])
    run_case(cases[len(cases) // 2])


@pytest.mark.skipif(not os.environ.get("SHOAL_TEST_THOROUGH"), reason="`make test-onnx` runs it")
def test_most_pass_and_the_others_are_refused(shoal_device):
    cases, refused, wrong = plain_cases(), 0, []
    for case in cases:
        try:
            run_case(case)
        except UnsupportedError:
            refused += 1
        except Exception as error:
            wrong.append(f"{case.name}: {error!r:.300}")
    print(f"{shoal_device}: of {len(cases)} cases, {refused} are refused and {len(wrong)} are wrong")
    assert wrong == []
    assert refused <= 0.15 * len(cases)
