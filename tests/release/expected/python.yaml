autotune.AutotuneError: ''
autotune.Choice: ''
autotune.Choice.__call__: (self, *operands, **options)
autotune.Choice.bind: (self, *weights)
autotune.Picker: (cache=None, device='auto', threads=None, *, placement='auto', precision='fp32', shipped=True,
  overlay=None, binaries=True, misses=None, server=None)
autotune.Picker.choose: (self, op, shape, **attributes)
autotune.Picker.stats: (self)
autotune.Picker.reload: (self)
autotune.Picker.sync: (self)
autotune.Session: ''
autotune.Session.run: (self, inputs)
autotune.Session.prepare: (self, input_shapes)
autotune.Session.random_inputs: (self, seed=0)
autotune.functional: ''
autotune.implementation: (op, *, tunables=None, constraints=(), shapes=None, name=None, error_factor=1)
autotune.load: (model, cache=None, device='auto', threads=None, input_shapes=None, placement='auto', *, example_inputs=None,
  weights=None, outputs=None, precision='fp32', shipped=True, max_memory=None, overlay=None, binaries=True, misses=None)
autotune.load_kernel: (path)
autotune.operator: (name, shapes, *, ranges=None)
autotune.picker: ''
autotune.save_onnx: (model, path)
autotune.search: (configs, measure, trials=30, seed=0, *, sampler='model', hints=(), priors=(), storage=None, name=None)
autotune.tune: (model=None, device='auto', budget=120.0, cache=None, threads=None, input_shapes=None, placement='auto',
  *, op=None, shape=None, kernel=None, example_inputs=None, weights=None, outputs=None, precision='fp32', inputs=None,
  tolerance=None, interval=None, retune=False, shipped=True, max_memory=None, overlay=None, spaces=None, with_scipy=False,
  sampler='model', seed=0, storage=None, progress=None, only_retime=False)
autotune.functional.dist: (x, y, p=2, *, picker=None)
autotune.functional.problem: (op, *operands, picker=None, **options)
autotune.functional.sddmm: (C, A, B, alpha=1, beta=0, *, picker=None)
autotune.functional.spgemm: (A, B, C=None, alpha=1, beta=0, *, picker=None)
autotune.functional.spmm: (A, B, *, out=None, picker=None)
autotune.functional.spsm: (A, B, lower=True, unit_diagonal=False, alpha=1, *, out=None, picker=None)
autotune.models.ZOO: ''
autotune.models.InputShapes: ''
autotune.models.read_model: (model, input_shapes=None, outputs=None)
autotune.models.save_onnx: (model, path)
autotune.graph.Graph: (name, inputs=..., outputs=..., nodes=..., shapes=..., constants=..., types=..., notes=...,
  open_axes=..., head=None, origins=...)
autotune.graph.Graph.head: ''
autotune.graph.Graph.input: (self, name, shape)
autotune.graph.Graph.constant: (self, value, name='constant')
autotune.graph.Graph.add: (self, op, *operands, name=None, **attributes)
autotune.graph.Graph.append: (self, node)
autotune.graph.Graph.fresh_name: (self, stem)
autotune.graph.Graph.input_shapes: ''
autotune.graph.Graph.output_shapes: ''
autotune.graph.Graph.flops: ''
autotune.graph.Graph.readers: (self)
autotune.graph.Graph.reference: (self, inputs)
autotune.graph.Graph.random_inputs: (self, seed=0)
autotune.graph.Node: (name, problem, inputs, label='')
autotune.graph.Node.label: ''
autotune.graph.Node.op: ''
autotune.__version__: ''
autotune.cli.main: ()
autotune.errors.AutotuneError: ''
autotune.errors.AutotuneWarning: ''
autotune.errors.CheckError: ''
autotune.errors.InputError: ''
autotune.tuning.candidates.Candidates: (names, values, codes)
autotune.tuning.candidates.Candidates.from_configs: (configs)
autotune.tuning.candidates.Candidates.config: (self, index)
autotune.tuning.candidates.Candidates.index: (self, config)
autotune.tuning.candidates.Candidates.nearest: (self, config, among=None)
autotune.tuning.candidates.Candidates.encode: (self, configs)
autotune.tuning.candidates.Candidates.locate: (self, rows)
autotune.tuning.race.beats: (challenger, incumbent)
autotune.tuning.race.paired_ratio: (a, b)
autotune.tuning.race.playoff: (timer, incumbent, finalists, rounds=21)
autotune.tuning.race.race: (timer, incumbent, challengers)
autotune.tuning.race.PlayoffResult: (winner, timings)
autotune.tuning.race.RaceResult: (winner, seconds, ratios)
autotune.tuning.race.Ratio: (median, low, high)
autotune.tuning.race.Ratio.median: ''
autotune.tuning.race.Ratio.low: ''
autotune.tuning.race.Ratio.high: ''
autotune.tuning.race.Timing: (seconds, spread)
autotune.tuning.report.Progress: ()
autotune.tuning.report.Progress.started: ''
autotune.tuning.report.Progress.note: (self, message)
autotune.tuning.report.Progress.update: (self, stage, elapsed, allowed, trials)
autotune.tuning.report.Report: ''
autotune.tuning.report.Report.trials: ''
autotune.tuning.report.Report.failed: ''
autotune.tuning.report.Report.seconds: ''
autotune.tuning.report.Report.precision: ''
autotune.tuning.report.Report.interval_ms: ''
autotune.tuning.sampler.CandidateSampler: (candidates, *, seed=0, hints=(), priors=())
autotune.tuning.sampler.CandidateSampler.point: (self, study, trial)
autotune.tuning.sampler.CandidateSampler.record: (self, number, index, cost)
autotune.tuning.sampler.CandidateSampler.expected_gain: (self)
autotune.tuning.sampler.CandidateSampler.infer_relative_search_space: (self, study, trial)
autotune.tuning.sampler.CandidateSampler.sample_relative: (self, study, trial, search_space)
autotune.tuning.sampler.CandidateSampler.sample_independent: (self, study, trial, param_name, param_distribution)
autotune.tuning.sampler.CandidateSampler.after_trial: (self, study, trial, state, values)
autotune.tuning.sampler.ModelSampler: (candidates, *, seed=0, hints=(), priors=())
autotune.tuning.sampler.NearestTPESampler: (candidates, *, seed=0, hints=(), priors=())
autotune.tuning.sampler.UniformSampler: (candidates, *, seed=0, hints=(), priors=())
autotune.tuning.study.SAMPLERS: ''
autotune.tuning.study.Study: (candidates, *, sampler='model', seed=0, hints=(), priors=(), storage=None, name=None)
autotune.tuning.study.Study.name: ''
autotune.tuning.study.Study.costs: ''
autotune.tuning.study.Study.best: ''
autotune.tuning.study.Study.exhausted: ''
autotune.tuning.study.Study.ask: (self, allowed=None)
autotune.tuning.study.Study.tell: (self, index, cost)
autotune.tuning.study.Study.expected_gain: (self)
