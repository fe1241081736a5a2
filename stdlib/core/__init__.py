"""What every algorithm builds on.

- `creation`, `assignment`, `broadcast_map`: making, filling and copying arrays. `python_numbers`: weak promotion.
- `operands`: a call's inputs and outputs. `views` are the lazy inputs; `outputs` and `packing` check and allocate.
- `arguments`, `shapes`, `callable_checks`, `captured_arrays`: checks on what users pass.
- `named_operators`, `operator_traits`, `ordering`, `element_ops`: operators, and kernel code for single elements.
- `fusion`, `expressions`, `formulas`, `shared_results`, `deferred_views`: deferred arrays.
- `tiled_map`: the kernel for transposes.
- `policies`, `tuned_policies`: tuning parameters. `integers`: rounding sizes. `user_warnings`: warnings.
- `call_cache` and `composite_calls` replay a repeated call, found by `call_signatures`; `result_templates` remake
  its result.
- `operations`: the table that arrays and views answer NumPy from. `hints`: the types in annotations.
"""
