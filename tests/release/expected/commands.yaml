autotune:
  --version: {switch: true}
autotune devices:
  --device: {default: auto}
  --opencl-library: {}
  --json: {switch: true}
autotune inspect:
  --model: {required: true}
  --weights: {}
  --input-shape: {repeats: true}
  --outputs: {repeats: true}
  --json: {switch: true}
autotune tune:
  --model: {repeats: true}
  --weights: {}
  --op: {}
  --kernel: {repeats: true}
  --shape: {}
  --matrix: {repeats: true}
  --with-scipy: {switch: true}
  --from-misses: {}
  --stale: {switch: true}
  --input-shape: {repeats: true}
  --outputs: {repeats: true}
  --device: {default: auto}
  --opencl-library: {}
  --placement: {default: auto}
  --precision: {default: fp32}
  --input: {repeats: true}
  --tolerance: {}
  --threads: {}
  --max-memory: {}
  --interval: {}
  --budget: {default: 120s}
  --cache: {}
  --overlay: {}
  --retune: {switch: true}
  --no-shipped: {switch: true}
  --spaces: {}
  --sampler: {default: model}
  --seed: {}
  --storage: {}
  --scheduler: {}
  --tls-ca-file: {}
  --tls-cert: {}
  --tls-key: {}
  --json: {switch: true}
autotune run:
  --model: {required: true}
  --weights: {}
  --input: {repeats: true}
  --output: {}
  --input-shape: {repeats: true}
  --outputs: {repeats: true}
  --device: {default: auto}
  --opencl-library: {}
  --placement: {default: auto}
  --precision: {default: fp32}
  --threads: {}
  --max-memory: {}
  --cache: {}
  --overlay: {}
  --binaries: {switch: true, default: true}
  --no-binaries: {switch: true, default: true}
  --no-shipped: {switch: true}
  --json: {switch: true}
autotune bench:
  --model: {repeats: true}
  --op: {}
  --kernel: {repeats: true}
  --shape: {}
  --matrix: {repeats: true}
  --cases: {}
  --against: {}
  --input-shape: {repeats: true}
  --device: {default: auto}
  --opencl-library: {}
  --placement: {default: auto}
  --threads: {}
  --max-memory: {}
  --cache: {}
  --no-shipped: {switch: true}
  --rounds: {default: 11}
  --format:
    default: table
    choices: [table, markdown, csv, json]
  --json: {switch: true}
autotune replay:
  argument 1: {required: true}
  --trials: {default: 30}
  --sampler: {default: model}
  --seed: {}
  --warm-start: {repeats: true}
  --storage: {}
  --json: {switch: true}
autotune cache: {}
autotune cache export:
  --output: {required: true}
  --model: {repeats: true}
  --weights: {}
  --input-shape: {repeats: true}
  --outputs: {repeats: true}
  --no-binaries: {switch: true}
  --with-weights: {switch: true}
  --text: {switch: true}
  --cache: {}
  --json: {switch: true}
autotune cache import:
  argument 1: {required: true, repeats: true}
  --no-binaries: {switch: true}
  --cache: {}
  --json: {switch: true}
autotune cache merge:
  argument 1: {required: true, repeats: true}
  --output: {}
  --no-binaries: {switch: true}
  --cache: {}
  --json: {switch: true}
autotune cache pin:
  --model: {}
  --weights: {}
  --layer: {}
  --op: {}
  --shape: {}
  --backend:
    choices: [cpu, opencl, torch]
  --family: {}
  --config: {}
  --remove: {switch: true}
  --input-shape: {repeats: true}
  --device: {default: auto}
  --precision: {default: fp32}
  --threads: {}
  --cache: {}
  --json: {switch: true}
autotune cache prune:
  --model: {repeats: true}
  --input-shape: {repeats: true}
  --drop-device: {repeats: true}
  --dry-run: {switch: true}
  --cache: {}
  --json: {switch: true}
autotune cache pull:
  argument 1: {required: true}
  --device: {repeats: true}
  --all-devices: {switch: true}
  --output: {}
  --cache: {}
  --json: {switch: true}
autotune cache push:
  argument 1: {required: true}
  --misses: {}
  --device: {default: auto}
  --threads: {}
  --cache: {}
  --json: {switch: true}
autotune cache show:
  --cache: {}
  --failures: {switch: true}
  --json: {switch: true}
autotune cache check:
  --model: {required: true, repeats: true}
  --input-shape: {repeats: true}
  --outputs: {repeats: true}
  --device: {default: auto}
  --placement: {default: auto}
  --precision: {default: fp32}
  --threads: {}
  --all-devices: {switch: true}
  --cache: {}
  --overlay: {}
  --json: {switch: true}
autotune cache diff:
  argument 1: {required: true}
  argument 2: {}
  --cache: {}
  --json: {switch: true}
autotune explain:
  --model: {required: true}
  --weights: {}
  --html: {}
  --trace: {}
  --layer: {}
  --source: {switch: true}
  --compare: {}
  --batch: {}
  --interval: {}
  --input: {repeats: true}
  --input-shape: {repeats: true}
  --outputs: {repeats: true}
  --device: {default: auto}
  --placement: {default: auto}
  --precision: {default: fp32}
  --threads: {}
  --max-memory: {}
  --cache: {}
  --overlay: {}
  --binaries: {switch: true, default: true}
  --no-binaries: {switch: true, default: true}
  --no-shipped: {switch: true}
  --format:
    default: table
    choices: [table, markdown, csv, json]
  --table:
    choices: [layers, operators, split, findings, candidates, flips]
  --json: {switch: true}
autotune export:
  --model: {required: true}
  --weights: {}
  --output: {required: true}
  --name: {default: model}
  --input-shape: {repeats: true}
  --outputs: {repeats: true}
  --device: {repeats: true}
  --placement: {default: auto}
  --precision: {default: fp32}
  --target: {}
  --binaries: {switch: true, default: true}
  --no-binaries: {switch: true, default: true}
  --cache: {}
  --overlay: {}
  --no-shipped: {switch: true}
  --json: {switch: true}
autotune verify:
  --op: {}
  --kernel: {repeats: true}
  --shape: {}
  --matrix: {repeats: true}
  --cases: {}
  --start: {default: 1}
  --end: {}
  --seed: {}
  --save-cases: {}
  --variants: {default: 1}
  --timeout: {default: 120}
  --device: {default: auto}
  --placement: {default: auto}
  --threads: {}
  --cache: {}
  --no-shipped: {switch: true}
  --json: {switch: true}
autotune scheduler:
  --host: {default: 127.0.0.1}
  --port: {default: 8786}
  --tls-ca-file: {}
  --tls-cert: {}
  --tls-key: {}
autotune worker:
  --scheduler: {required: true}
  --device: {default: auto}
  --opencl-library: {}
  --threads: {}
  --machine: {}
  --tls-ca-file: {}
  --tls-cert: {}
  --tls-key: {}
autotune serve:
  --host: {default: 127.0.0.1}
  --port: {default: 8000}
  --cache: {}
  --no-shipped: {switch: true}
  --kernel: {repeats: true}
  --spaces: {}
  --tls-cert: {}
  --tls-key: {}
  --json: {switch: true}
