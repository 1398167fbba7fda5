Picker(): [choose, reload, stats, sync]
picker.choose(): [backend, bind, config, expected_loss, family, origin, pinned, time_ms]
load(): [device_bytes, inputs, layers, notes, open_axes, outputs, prepare, random_inputs, run]
load().layers[0]: [backend, config, family, generic, name, op, origin, precision, shape]
tune(): [cache, devices, failed, fallback, families, interval_ms, kept_in_fp32, latency_ms, max_error, model, notes,
  operators, phases, precision, problems, seconds, sizes, trials]
search(): [config, cost, trials]
read_model(): [add, append, constant, constants, flops, fresh_name, head, input, input_shapes, inputs, name, nodes,
  notes, open_axes, origins, output_shapes, outputs, random_inputs, readers, reference, shapes, types]
read_model().nodes[0]: [inputs, label, name, op, problem]
functional.problem(): [flops, op, shape_text, shapes, text]
