source: halve.c
name: halve_parts
operator: halve
function: halve
sizes: {n: 64}
arguments: {y: "out[n]", x: "in[n]", n: int, twice: int = 2 * n, by: float = 2, first: begin, last: end}
parallel: n
flags: [-fno-math-errno]
parameters: {STEP: [1, 2]}
constraints: [STEP <= n, cores >= 1, native_lanes >= 1, registers >= 1]
reference: x / by
ranges: {x: [1, 2]}
error_factor: 2
flops: n
