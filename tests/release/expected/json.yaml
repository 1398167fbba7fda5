devices: devices{[]{*}}
inspect --model tagger.onnx: model inputs{*} outputs{*} flops layers{[]{name op shape flops fallback}} notes
tune --op matmul --shape 4x8x8 --device cpu --budget 0.1 --cache new.atc: model cache devices{*} problems latency_ms{tuned
  untuned cpu} max_error operators{[]{op layers ms{cpu} placed{*}}} trials failed seconds phases{*} notes precision
  kept_in_fp32 interval_ms fallback families sizes
run --model tagger.onnx --device cpu --cache bundle.atc: outputs{*} latency_ms device_bytes backends{*} origins{*}
replay space.json --trials 3: space size config{*} ms optimum_ms share trials{[]{config{*} ms}}
verify --op relu --end 1 --device cpu --cache bundle.atc: op total passed failed skipped max_error backends{*{device
  total passed failed skipped configurations max_error of_tolerance}} failures cases{[]{number name status description
  settings{seed shape} runs{[]{backend family config{*} picked failure error of_tolerance}}}} seconds
export --model tagger.onnx --placement cpu --cache cache.atc --output library: output name plans{[]{name devices
  instruction_set cores precision layers tuned_layers opencl_layers opencl_binaries}} weights_bytes notes
cache show --cache cache.atc: cache devices{*{backend chip clusters cores date driver instruction_set kind l1_bytes
  l2_bytes name target threads compute_units half_math image_texels lanes local_bytes max_group max_group_sizes
  vendor version}} links{*{upload_ms download_ms upload_ms_per_mib download_ms_per_mib launch_ms wait_ms date}}
  models{[]{model machine threads placement name spent_seconds finished_budget sources request report{devices{*}
  fallback families{[]{backend config{*} failures{[]{cause config{*}}} family ms problem rejected tried}} kept_in_fp32{*}
  latency_ms{cpu tuned untuned opencl} max_error operators{[]{layers ms{cpu opencl} op placed{*}}} precision problems}
  interval_ms history{[]{[]{cpu opencl}}} date}} pins{[]{device cores problem family config{*} date}} records{[]{device
  cores problem backend rank family config{*} time_ms spread source place date}}
cache show --failures --cache cache.atc: cache devices{*{backend chip clusters cores date driver instruction_set
  kind l1_bytes l2_bytes name target threads compute_units half_math image_texels lanes local_bytes max_group max_group_sizes
  vendor version}} links{*{upload_ms download_ms upload_ms_per_mib download_ms_per_mib launch_ms wait_ms date}}
  models{[]{model machine threads placement name spent_seconds finished_budget sources request report{devices{*}
  fallback families{[]{backend config{*} failures{[]{cause config{*}}} family ms problem rejected tried}} kept_in_fp32{*}
  latency_ms{cpu tuned untuned opencl} max_error operators{[]{layers ms{cpu opencl} op placed{*}}} precision problems}
  interval_ms history{[]{[]{cpu opencl}}} date}} pins{[]{device cores problem family config{*} date}} failures{[]{device
  cores problem family config{*} cost failure source}}
cache check --model tagger.onnx --device cpu --cache cache.atc: cache results{[]{model inputs{*} machine threads
  layers covered origins{*} gaps{[]{problem backend layers origin reason}}}}
cache diff cache.atc weights.atc: changes{[]{change kind device threads subject old new old_ms new_ms}}
cache merge text.tsv --output merged.atc: cache problems changed
cache import text.tsv --cache imported.atc: cache problems changed
cache export --cache cache.atc --output new.tsv: output devices problems
cache export --cache cache.atc --no-binaries --output decisions.atc: output devices problems plans kernels notes
  bytes
cache pin --op matmul --shape 4x8x8 --device cpu --cache pinned.atc: cache changed pins
cache prune --dry-run --cache cache.atc: cache removed{*}
explain --model tagger.onnx --compare --cache cache.atc: model notices sentences columns{[]{machine backend device
  wall_ms operators{*} layers{*}}} flips{[]{kind name sentence}}
explain --model tagger.onnx --device cpu --cache bundle.atc --layer scores --source: model notices layers{[]{name
  op shape candidates{[]{backend family config{*} status time_ms stored_ms of_default}} source}}
haswell explain --model tagger.onnx --device cpu --cache cache.atc --threads 1: model inputs{*} devices{*} interval_ms
  notices verdict{winner runner_up tie speedup interval cause sentences} served sides{*{wall_ms split_ms{compute
  launch transfer layout waiting rest} samples_ms}} findings{[]{kind problem remedy gain{before_ms after_ms saved_ms
  interval measured of} layer}} operators{cpu{[]{op layers time_ms percent}}} price{spent_seconds trials untuned_ms
  tuned_ms saved_ms break_even_runs sentence} search{[]{seconds trials of_defaults{*}}} roofs{*{gflops gb_per_s}}
  layers{[]{name op shape backend family config{*} precision origin time_ms share runner_up{family config{*} ratio}
  flops bytes roofline bound}} other_layers notes
haswell verify --kernel wrong.yaml --end 1 --cache bundle.atc: op total passed failed skipped max_error backends{*{device
  total passed failed skipped configurations max_error of_tolerance}} failures{[]{number name backend family config
  picked failure repeat}} cases{[]{number name status description settings{seed shape} runs{[]{backend family config
  picked failure error of_tolerance}}}} seconds
tune --model falls_back.onnx --input-shape 2x3x3 --input-shape 4x3x3 --device cpu --budget 0.1 --cache new.atc: model
  cache devices{*} problems latency_ms{tuned untuned cpu} max_error operators{[]{op layers ms{cpu} placed{*}}} trials
  failed seconds phases{*} notes precision kept_in_fp32 interval_ms fallback{[]{framework operators layers ms share}}
  families sizes{[]{inputs{*} latency_ms{tuned untuned cpu}}}
bench --op matmul --shape 4x8x8 --against numpy --rounds 1 --device cpu --cache bundle.atc: op devices{*} threads
  speed_ups{*} results{[]{case settings engine status ms spread ratio ratio_low ratio_high error kernel origin shape}}
bench --model tagger.onnx --device cpu --cache bundle.atc --against onnxruntime --rounds 1: devices{*} threads speed_ups{*}
  results{[]{model engine status ms spread ratio ratio_low ratio_high roofline error memory_mib}}
cache push URL --cache text.tsv: problems changed
cache push URL --misses misses.log --device cpu: queued
cache pull URL --all-devices --cache pulled.atc: cache devices changed
tune --scheduler ADDRESS --op matmul --shape 4x8x8 --budget 2 --cache fleet.atc: model cache devices{*} problems
  latency_ms{tuned untuned cpu} max_error operators{[]{op layers ms{cpu} placed{*}}} trials failed seconds phases{*}
  notes precision kept_in_fp32 interval_ms fallback families sizes results{[]{device model cache devices{*} problems
  latency_ms{tuned untuned cpu} max_error operators{[]{op layers ms{cpu} placed{*}}} trials failed seconds phases
  notes precision kept_in_fp32 interval_ms fallback families sizes}} workers{[]{name device orders trials busy_seconds}}
  unfinished
serve: url cache writable
